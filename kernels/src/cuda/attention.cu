// Attention on the tensor cores, for an encoder's sequences and for the paged cache alike. No score reaches memory.
//
// A row is one query head of one token, and rows are numbered for each key head as token × group + head. A warp takes
// a tile of up to 16 consecutive rows of one key head, and visits each span that any of them attends to, a page at a
// time, with a running softmax. So rows share the reading of their prefix, and mask each other's own keys.
//
// The order of a sum's terms is free, and so is that of a product's columns. Both are chosen so that each lane reads
// its operands straight from memory, 8 elements at once.

// As tiles.rs writes them. Spans and pages are named by their offsets into the same words.
struct Tile {
    int first_row, end_row, last_span;
};

struct Span {
    int first_row, end_row, outer, pages, first_position, len;
};

// One key head's keys and values, and the elements from a page to the next, from a key to the next, and to its value.
struct Keys {
    const T* start;
    int page, key, value;
};

using Eight = Packed<Pair<T>, 4>;

// 8 elements of a head from `first` on. Any past `dim` are zeros or earlier ones, whichever takes no branch.
INLINE Eight load_eight(const T* head, int first, int dim) {
    if (V == 8) return *reinterpret_cast<const Eight*>(head + (first < dim ? first : 0));
    const auto at = [&](int i) { return first + i < dim ? widen(head[first + i]) : 0.0f; };
    Eight values;
    EACH(i, 4) values.at[i] = Pair<T>::of(at(2 * i), at(2 * i + 1));
    return values;
}

// What a lane holds of a tile whose heads are at most D wide: a quarter of each of two rows.
template <int D>
struct Rows {
    // A row's reference point moves only when a score passes it by this many bits, which spares most rescaling.
    static constexpr float SLACK = 8.0f;

    // The widest floats leave no registers for the queries, which are then read again for each page.
    static constexpr bool HELD = sizeof(T) * D <= 256;

    // A row that is not in the tile has a width of zero.
    const T* heads[2];
    int widths[2];
    Eight queries[2][D / 32];
    // The reference point starts finite, so that no step subtracts infinities.
    float reference[2] = {-1e30f, -1e30f}, total[2] = {};
    Floats<4> sums[D / 8] = {};

    INLINE void load_queries(int chunk) {
        const int first = 32 * chunk + lane_number() % 4 * 8;
        // Zeros past the head's end cancel whatever the keys have there.
        EACH(row, 2) queries[row][chunk] = first < widths[row] ? load_eight(heads[row], first, widths[row]) : Eight{};
    }

    // Takes in a page that holds `count` keys, of which each row sees the first `visible`.
    INLINE void add_page(const T* page, const Keys& keys, int count, const int (&visible)[2], int dim, float scale) {
        const int quad = lane_number() / 4, part = lane_number() % 4;
        // An unused place may hold a NaN, which no weight of zero would hide, so the last key is read in its stead.
        const auto key_at = [&](int at) { return page + long(unsigned(min(at, count - 1))) * unsigned(keys.key); };
        Eight key[2][D / 32], value[D / 64][4];
        EACH(half, 2) EACH(chunk, D / 32) {
            key[half][chunk] = load_eight(key_at(8 * half + quad), 32 * chunk + 8 * part, dim);
        }
        const auto load_values = [&](int chunk) {
            EACH(i, 4) {
                const T* head = key_at(8 * (i / 2) + 2 * part + i % 2) + keys.value;
                value[chunk][i] = load_eight(head, 64 * chunk + 8 * quad, dim);
            }
        };
        // There are registers to have the values on their way during the softmax, unless they are floats.
        constexpr bool EARLY = sizeof(T) == 2 && V == 8;
        if (EARLY) EACH(chunk, D / 64) load_values(chunk);

        Floats<4> scores[2] = {};
        EACH(chunk, D / 32) EACH(step, 2) EACH(half, 2) {
            if (!HELD && step + half == 0) load_queries(chunk);
            const auto &upper = queries[0][chunk].at, &lower = queries[1][chunk].at, &column = key[half][chunk].at;
            const int a = 2 * step, b = a + 1;
            multiply_add(scores[half], {upper[a], lower[a], upper[b], lower[b]}, {column[a], column[b]});
        }
        float largest[2] = {-INFINITY, -INFINITY};
        EACH(half, 2) EACH(i, 4) {
            float& score = scores[half].at[i];
            score = 8 * half + 2 * part + i % 2 < visible[i / 2] ? score * scale : -INFINITY;
            largest[i / 2] = fmaxf(largest[i / 2], score);
        }
        if (__any_sync(WHOLE_WARP, largest[0] > reference[0] + SLACK || largest[1] > reference[1] + SLACK)) {
            EACH(row, 2) move_reference(row, over_lanes(largest[row], Larger(), 4));
        }
        Pair<T> weights[4];
        EACH(half, 2) EACH(row, 2) {
            const float* two = scores[half].at + 2 * row;
            const float first = quick_exp2(two[0] - reference[row]), second = quick_exp2(two[1] - reference[row]);
            total[row] += first + second;
            weights[2 * half + row] = Pair<T>::of(first, second);
        }

        EACH(chunk, D / 64) {
            if (!EARLY) load_values(chunk);
            EACH(i, 8) {
                const auto column = [&](int first) {
                    return Pair<T>::across(value[chunk][first].at[i / 2], value[chunk][first + 1].at[i / 2], i % 2);
                };
                multiply_add(sums[8 * chunk + i], weights, {column(0), column(2)});
            }
        }
    }

    INLINE void move_reference(int row, float largest) {
        const float next = largest > reference[row] + SLACK ? largest : reference[row];
        const float kept = quick_exp2(reference[row] - next);
        reference[row] = next;
        total[row] *= kept;
        EACH(i, D / 8) EACH(column, 2) sums[i].at[2 * row + column] *= kept;
    }

    INLINE void write(int row, T* head) const {
        const float share = 1.0f / over_lanes(total[row], Add(), 4);
        EACH(chunk, D / 64) EACH(column, 2) EACH(piece, 8 / V) {
            const int first = 64 * chunk + 16 * (lane_number() % 4) + 8 * column + piece * V;
            Floats<V> means;
            EACH(i, V) means.at[i] = sums[8 * chunk + piece * V + i].at[2 * row + column] * share;
            if (first < widths[row]) store(head + first, means);
        }
    }
};

// The warps of a block have one key head, so a prefix's keys reach them through the L1 cache. With no `positions`,
// a row sees all the keys of its spans.
template <int D>
INLINE void attend(const T* qkv, Keys keys, const int* words, const int* positions, T* out, int key_head_stride,
                   int key_heads, int group, int dim, float scale) {
    const int key_head = blockIdx.x % key_heads;
    const int number = blockIdx.x / key_heads * (THREADS / WARP) + threadIdx.x / WARP;
    const Tile tile = reinterpret_cast<const Tile*>(words)[number];
    if (tile.first_row == tile.end_row) return;
    keys.start += key_head * key_head_stride;

    Rows<D> rows;
    const int upper_row = tile.first_row + lane_number() / 4;
    // Where a row's head starts, among tokens that have `heads` heads each.
    const auto head_at = [&](int row, int heads) {
        return (long(row / group) * heads + key_head * group + row % group) * dim;
    };
    int position[2];
    EACH(i, 2) {
        const int row = upper_row + 8 * i;
        rows.heads[i] = qkv + head_at(row, (group + 2) * key_heads);
        rows.widths[i] = row < tile.end_row ? dim : 0;
        position[i] = row >= tile.end_row ? NONE : positions ? positions[row / group] : 1 << 30;
    }
    if (rows.HELD) EACH(chunk, D / 32) rows.load_queries(chunk);

    // Back through the spans that start within the tile, then out through those around its first row.
    for (int offset = tile.last_span; offset != NONE;) {
        const Span span = *reinterpret_cast<const Span*>(words + offset);
        offset = span.first_row > tile.first_row ? offset - int(sizeof(Span) / sizeof(int)) : span.outer;
        int visible[2];
        EACH(i, 2) {
            const bool attends = upper_row + 8 * i >= span.first_row && upper_row + 8 * i < span.end_row;
            visible[i] = attends ? min(span.len, position[i] - span.first_position + 1) : 0;
        }
        const int* pages = words + span.pages;
        int page = *pages;
        for (int left = over_lanes(max(visible[0], visible[1]), Larger()); left > 0; left -= PAGE_TOKENS) {
            const T* start = keys.start + long(page) * keys.page;
            if (left > PAGE_TOKENS) page = *++pages;
            rows.add_page(start, keys, left, visible, dim, scale * 1.44269504f);
            EACH(i, 2) visible[i] -= PAGE_TOKENS;
        }
    }
    EACH(i, 2) rows.write(i, out + head_at(upper_row + 8 * i, group * key_heads));
}

#define ATTEND(name, D)                                                                                              \
    KERNEL(name, const T* qkv, const T* keys, const int* words, const int* positions, T* out, int page_stride,       \
           int key_head_stride, int key_stride, int value_offset, int key_heads, int group, int dim, float scale) {  \
        attend<D>(qkv, {keys, page_stride, key_stride, value_offset}, words, positions, out, key_head_stride,        \
                  key_heads, group, dim, scale);                                                                     \
    }

ATTEND(attend_wide, 128)
#if V == 8
ATTEND(attend_narrow, 64)
#endif
