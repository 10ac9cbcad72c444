// Causal attention over the paged cache. Heads are padded to `stride` elements, as in attention.cu.
//
//   cache     pages × key heads × (keys, values) × PAGE_TOKENS × stride
//   queries   key heads × tokens × group × stride, so that a key head's queries are the rows of one matrix
//   step      each token's position, then its slot, then where its innermost Span is; see step.rs

// A run of keys, as step.rs writes it. `outer` and `pages` are offsets into the step.
struct Span {
    int outer, pages, first_position, len;
    // For a span that matrix products attend to: what to add to a token's number to get its row of their results.
    int shared, result_offset;

    INLINE int visible_from(int position) const { return min(len, position - first_position + 1); }
};

INLINE Span span_at(const int* step, int offset) { return *reinterpret_cast<const Span*>(step + offset); }

// Where a slot's key is. Its value is PAGE_TOKENS rows further on.
INLINE long key_at(int page, int token, int key_head, int key_heads, int stride) {
    return ((long(page) * key_heads + key_head) * 2 * PAGE_TOKENS + token) * stride;
}

// `angles` is tokens × pairs × (cosine, sine).
KERNEL(rotary_angles, const int* positions, const float* frequencies, float* angles, int tokens, int pairs) {
    if (thread_number() / pairs >= tokens) return;
    const float angle = positions[thread_number() / pairs] * frequencies[thread_number() % pairs];
    store(angles + 2L * thread_number(), Floats<2>{{cosf(angle), sinf(angle)}});
}

// A warp takes one head of one token. It normalises and turns a query or a key, and puts each kind where it belongs.
KERNEL(rotate_and_store, const T* qkv, const int* step, const float* angles, const T* query_norm, const T* key_norm,
       T* queries, T* cache, int tokens, int heads, int key_heads, int dim, int stride, float query_epsilon,
       float key_epsilon) {
    const int all_heads = heads + 2 * key_heads, token = warp_number() / all_heads, head = warp_number() % all_heads;
    if (token >= tokens) return;
    const int slot = step[tokens + token], group = heads / key_heads, pairs = dim / 2;
    const bool is_query = head < heads, is_value = head >= heads + key_heads;
    if (slot == NONE) return;

    const T* from = qkv + long(warp_number()) * dim;
    T* to = is_query ? queries + ((long(head / group) * tokens + token) * group + head % group) * stride
                     : cache + key_at(slot / PAGE_TOKENS, slot % PAGE_TOKENS + (is_value ? PAGE_TOKENS : 0),
                                      (head - heads) % key_heads, key_heads, stride);
    const T* norm = is_query ? query_norm : is_value ? nullptr : key_norm;
    float scale = 1.0f;
    if (norm) {
        float squares = 0.0f;
        for (int i = lane_number(); i < dim; i += WARP) squares += widen(from[i]) * widen(from[i]);
        scale = rsqrtf(over_lanes(squares, Add()) / dim + (is_query ? query_epsilon : key_epsilon));
    }
    for (int i = lane_number(); i < pairs; i += WARP) {
        float a = widen(from[i]), b = widen(from[pairs + i]);
        if (norm) a *= scale * widen(norm[i]), b *= scale * widen(norm[pairs + i]);
        const Floats<2> turn = is_value ? Floats<2>{{1.0f, 0.0f}} : load<2>(angles + 2 * (long(token) * pairs + i));
        narrow(a * turn.at[0] - b * turn.at[1], to[i]);
        narrow(b * turn.at[0] + a * turn.at[1], to[pairs + i]);
    }
    if (dim + lane_number() < stride) narrow(0.0f, to[dim + lane_number()]);
}

// Copies a span to `out`: (keys, values) × key heads × `keys` × stride, with zeros after its end.
KERNEL(gather_span, const T* cache, const int* step, T* out, int span_offset, int keys, int key_heads, int stride) {
    const int parts = stride / 8, row = thread_number() / parts, first = thread_number() % parts * 8;
    const int key = row % keys, key_head = row / keys % key_heads, kind = row / keys / key_heads;
    if (kind >= 2) return;
    const Span span = span_at(step, span_offset);
    const int page = key < span.len ? step[span.pages + key / PAGE_TOKENS] : 0;
    const long at = key_at(page, key % PAGE_TOKENS + kind * PAGE_TOKENS, key_head, key_heads, stride);
    copy_or_clear<8>(out + long(row) * stride + first, cache + at + first, key < span.len);
}

// `scores` is key heads × `count` tokens × group × `keys`, for the tokens whose `positions` are given.
// `log_totals` has `result_tokens` tokens for each key head.
KERNEL(span_softmax, const float* scores, const int* step, const int* positions, T* weights, float* log_totals,
       int span_offset, int count, int result_tokens, int keys, int key_heads, int group, float scale) {
    const int key_head = warp_number() / (count * group), row = warp_number() % (count * group);
    if (key_head >= key_heads) return;
    const int visible = span_at(step, span_offset).visible_from(positions[row / group]);
    const long at = long(warp_number()) * keys;
    const float log_total = softmax(scores + at, weights + at, keys, visible, scale);
    if (lane_number() == 0) log_totals[long(key_head) * result_tokens * group + row] = log_total;
}

// A softmax-weighted mean that takes its terms one at a time. `largest` starts finite, so no step subtracts infinities.
struct RunningMean {
    float largest = -1e30f, total = 0.0f;
    Floats<8> sum = {};

    INLINE void add(float score, float count, const Floats<8>& values) {
        const float next = fmaxf(largest, score), kept = __expf(largest - next), weight = __expf(score - next);
        largest = next;
        total = total * kept + count * weight;
        EACH(i, 8) sum.at[i] = sum.at[i] * kept + values.at[i] * weight;
    }
};

// A warp takes one query head of one token, through its spans from the innermost out. It is split into teams of
// `lanes` lanes, 8 elements to a lane, that each take a key. A shared span was attended to already, and counts as one
// key whose score is its log total and whose value is its result.
KERNEL(attend, const T* queries, const T* cache, const int* step, const T* results, const float* log_totals, T* out,
       int tokens, int result_tokens, int heads, int key_heads, int dim, int stride, int lanes, float scale) {
    const int token = warp_number() / heads, head = warp_number() % heads;
    if (token >= tokens || step[tokens + token] == NONE) return;
    const int group = heads / key_heads, key_head = head / group;
    const int team = lane_number() / lanes, teams = WARP / lanes, first = lane_number() % lanes * 8;
    const bool in_head = first < stride;
    const long query_row = (long(key_head) * tokens + token) * group + head % group;
    const Floats<8> query = in_head ? load<8>(queries + query_row * stride + first) : Floats<8>{};

    RunningMean mean;
    for (int offset = step[2 * tokens + token]; offset != NONE;) {
        const Span span = span_at(step, offset);
        offset = span.outer;
        if (span.shared) {
            const long row = (long(key_head) * result_tokens + token + span.result_offset) * group + head % group;
            if (team == 0 && in_head) mean.add(log_totals[row], 1.0f, load<8>(results + row * stride + first));
            continue;
        }
        const int visible = span.visible_from(step[token]);
        for (int round = 0; round < visible; round += teams) {
            const int key = round + team;
            const bool active = key < visible && in_head;
            float score = 0.0f;
            Floats<8> values = {};
            if (active) {
                const int page = step[span.pages + key / PAGE_TOKENS];
                const T* at = cache + key_at(page, key % PAGE_TOKENS, key_head, key_heads, stride) + first;
                const Floats<8> keys = load<8>(at);
                values = load<8>(at + PAGE_TOKENS * stride);
                EACH(i, 8) score += query.at[i] * keys.at[i];
            }
            score = over_lanes(score, Add(), lanes);
            if (active) mean.add(score * scale, 1.0f, values);
        }
    }
    for (int distance = lanes; distance < WARP; distance *= 2) {
        Floats<8> sum;
        EACH(i, 8) sum.at[i] = __shfl_xor_sync(WHOLE_WARP, mean.sum.at[i], distance);
        const float largest = __shfl_xor_sync(WHOLE_WARP, mean.largest, distance);
        mean.add(largest, __shfl_xor_sync(WHOLE_WARP, mean.total, distance), sum);
    }
    if (team != 0 || !in_head) return;
    EACH(i, 8) mean.sum.at[i] /= mean.total;
    store_head(out + long(warp_number()) * dim, first, dim, mean.sum);
}
