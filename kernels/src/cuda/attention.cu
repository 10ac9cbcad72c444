// What lies around the two matrix products of attention. Heads are padded with zeros from `dim` to `stride` elements,
// a multiple of 8.

// 8 elements of a head that is `dim` wide, from `first` on.
INLINE Floats<8> load_head(const T* head, int first, int dim) {
    if (dim % 8 == 0) return load<8>(head + first);
    Floats<8> values;
    EACH(i, 8) values.at[i] = first + i < dim ? widen(head[first + i]) : 0.0f;
    return values;
}

INLINE void store_head(T* head, int first, int dim, const Floats<8>& values) {
    if (dim % 8 == 0) return store(head + first, values);
    EACH(i, 8) if (first + i < dim) narrow(values.at[i], head[first + i]);
}

// A warp turns the first `visible` of a row's `keys` scores into weights that add up to 1, and clears the rest.
// Returns the logarithm of what they were divided by.
INLINE float softmax(const float* scores, T* weights, int keys, int visible, float scale) {
    float largest = -INFINITY, total = 0.0f;
    for (int key = lane_number() * 4; key < visible; key += WARP * 4) {
        const Floats<4> values = load<4>(scores + key);
        EACH(i, 4) if (key + i < visible) largest = fmaxf(largest, values.at[i] * scale);
    }
    largest = over_lanes(largest, Larger());
    for (int key = lane_number() * 4; key < visible; key += WARP * 4) {
        const Floats<4> values = load<4>(scores + key);
        EACH(i, 4) if (key + i < visible) total += __expf(values.at[i] * scale - largest);
    }
    total = over_lanes(total, Add());
    for (int key = lane_number() * 4; key < keys; key += WARP * 4) {
        Floats<4> values = load<4>(scores + key);
        EACH(i, 4) values.at[i] = key + i < visible ? __fdividef(__expf(values.at[i] * scale - largest), total) : 0.0f;
        store(weights + key, values);
    }
    return largest + __logf(total);
}

// Sequence `s` is the rows from `starts[s]` to `starts[s + 1]`. `out` is queries, then keys, then values, each
// sequences × heads × `longest` × `stride`, with a copy of each key and value head for each of its query heads.
KERNEL(split_heads, const T* qkv, const int* starts, T* out, int sequences, int longest, int heads, int key_heads,
       int dim, int stride) {
    const int parts = stride / 8, row = thread_number() / parts, first = thread_number() % parts * 8;
    const int token = row % longest, head = row / longest % heads, sequence = row / longest / heads % sequences;
    const int kind = row / longest / heads / sequences;
    if (kind >= 3) return;
    const int source = kind == 0 ? head : heads + (kind - 1) * key_heads + head / (heads / key_heads);
    const long at = (long(starts[sequence] + token) * (heads + 2 * key_heads) + source) * dim;
    const bool present = starts[sequence] + token < starts[sequence + 1];
    store(out + long(row) * stride + first, present ? load_head(qkv + at, first, dim) : Floats<8>{});
}

// `scores` is sequences × heads × `longest` × `longest`.
KERNEL(sequence_softmax, const float* scores, const int* starts, T* weights, int sequences, int longest, int heads,
       float scale) {
    const int sequence = warp_number() / longest / heads;
    if (sequence >= sequences) return;
    const long at = long(warp_number()) * longest;
    softmax(scores + at, weights + at, longest, starts[sequence + 1] - starts[sequence], scale);
}

// The inverse of `split_heads`, for its queries.
KERNEL(join_heads, const T* x, const int* starts, T* out, int sequences, int longest, int heads, int dim, int stride) {
    const int parts = stride / 8, row = thread_number() / parts, first = thread_number() % parts * 8;
    const int token = row % longest, head = row / longest % heads, sequence = row / longest / heads;
    if (sequence >= sequences || starts[sequence] + token >= starts[sequence + 1]) return;
    const long at = (long(starts[sequence] + token) * heads + head) * dim;
    store_head(out + at, first, dim, load<8>(x + long(row) * stride + first));
}
