// From a row of logits to a token or to the likeliest labels, as choice.rs does on the host. A block takes a row.
// A row whose logits hold a NaN, or whose largest is not finite, gets NONE.

using Rank = unsigned long long;

// Orders logits by value, and equal ones by falling index. A NaN ranks first.
INLINE Rank rank_of(float logit, int id) {
    const unsigned bits = __float_as_uint(logit + 0.0f);
    const unsigned order = logit != logit ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
    return Rank(order) << 32 | ~unsigned(id);
}

INLINE int id_of(Rank rank) { return int(~unsigned(rank)); }

// The highest rank that is at most `limit`.
INLINE Rank best_up_to(const T* logits, int width, Rank limit) {
    Rank best = 0;
    for (int id = threadIdx.x * V; id < width; id += THREADS * V) {
        const Floats<V> values = load<V>(logits + id);
        EACH(i, V) {
            const Rank rank = rank_of(values.at[i], id + i);
            if (rank <= limit && rank > best) best = rank;
        }
    }
    return over_block(best, Larger());
}

// A row's logits as weights, of which the largest is 1.
struct Weights {
    const T* logits;
    int width;
    float largest, temperature;

    INLINE float at(int id) const { return expf((widen(logits[id]) - largest) / temperature); }

    INLINE float total() const {
        float sum = 0.0f;
        for (int id = threadIdx.x; id < width; id += THREADS) sum += at(id);
        return over_block(sum, Add());
    }

    // The largest weight such that those at least as large add up to `target`. Positive floats are ordered as their
    // bits are, so each pass over the row settles three bits of it.
    INLINE float floor_for(float target) const {
        unsigned floor = 0;
        for (int shift = 27; shift >= 0; shift -= 3) {
            Floats<7> sums = {};
            for (int id = threadIdx.x; id < width; id += THREADS) {
                const float weight = at(id);
                EACH(i, 7) sums.at[i] += __float_as_uint(weight) >= floor + ((i + 1u) << shift) ? weight : 0.0f;
            }
            unsigned digit = 0;
            EACH(i, 7) digit += over_block(sums.at[i], Add()) >= target;
            floor += digit << shift;
        }
        return fminf(__uint_as_float(floor), 1.0f);
    }

    // Thread 0 gets the token at which the running sum of the weights from `floor` up passes `draw` of their total.
    INLINE int token_at(float draw, float floor) const {
        __shared__ float sums[THREADS];
        const int share = (width + THREADS - 1) / THREADS, first = threadIdx.x * share;
        float sum = 0.0f;
        for (int id = first; id < min(first + share, width); id++) sum += at(id) >= floor ? at(id) : 0.0f;
        sums[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x != 0) return NONE;

        // Unrolled, these two loops would keep every sum in a register, and spill.
        double left = 0.0;
#pragma unroll 1
        for (int thread = 0; thread < THREADS; thread++) left += sums[thread];
        left *= draw;
        // The share in which the sum passes the draw or, if rounding hides that, the last that has any weight.
        int found = 0;
        double left_at_found = left;
#pragma unroll 1
        for (int thread = 0; thread < THREADS && left >= 0.0; thread++) {
            if (sums[thread] > 0.0f) found = thread, left_at_found = left;
            left -= sums[thread];
        }
        int token = NONE;
        for (int id = found * share; id < min((found + 1) * share, width) && left_at_found >= 0.0; id++) {
            const float weight = at(id);
            if (weight >= floor && weight > 0.0f) token = id, left_at_found -= weight;
        }
        return token;
    }
};

// The tokens of row `r` are `seen[seen[r]]` up to `seen[seen[r + 1]]`. The first block has the row `first`.
KERNEL(penalise, T* logits, const int* seen, int first, int width, float factor) {
    logits += long(blockIdx.x) * width;
    const int row = first + blockIdx.x;
    for (int i = seen[row] + threadIdx.x; i < seen[row + 1]; i += THREADS) {
        Floats<1> logit = load<1>(logits + seen[i]);
        logit.at[0] = logit.at[0] < 0.0f ? logit.at[0] * factor : logit.at[0] / factor;
        store(logits + seen[i], logit);
    }
}

// `masks` holds the number of each of `rows` rows' set or NONE, and then the sets, with a bit for each allowed token.
KERNEL(forbid, T* logits, const int* masks, int first, int rows, int width) {
    const int set = masks[first + blockIdx.x];
    if (set == NONE) return;
    logits += long(blockIdx.x) * width;
    masks += rows + long(set) * ((width + 31) / 32);
    for (int id = threadIdx.x; id < width; id += THREADS) {
        if (!(masks[id / 32] >> id % 32 & 1)) narrow(-INFINITY, logits[id]);
    }
}

// A row of `picks` is a temperature, a top-p and a draw. A temperature of zero takes the likeliest token.
KERNEL(choose, const T* logits, const float* picks, int* tokens, int width) {
    logits += long(blockIdx.x) * width;
    picks += 3 * blockIdx.x;
    int token = id_of(best_up_to(logits, width, ~Rank(0)));
    const Weights weights = {logits, width, widen(logits[token]), picks[0]};
    if (!isfinite(weights.largest)) {
        token = NONE;
    } else if (weights.temperature > 0.0f) {
        token = weights.token_at(picks[2], picks[1] < 1.0f ? weights.floor_for(picks[1] * weights.total()) : 0.0f);
    }
    if (threadIdx.x == 0) tokens[blockIdx.x] = token;
}

KERNEL(log_probability, const T* logits, const int* tokens, float* out, int width) {
    const int token = tokens[blockIdx.x];
    if (token == NONE) return;
    logits += long(blockIdx.x) * width;
    const Weights weights = {logits, width, widen(logits[id_of(best_up_to(logits, width, ~Rank(0)))]), 1.0f};
    const float total = weights.total();
    if (threadIdx.x == 0) out[blockIdx.x] = widen(logits[token]) - weights.largest - logf(total);
}

// Writes `k` pairs of an index and the bits of its probability.
KERNEL(top_k, const T* logits, int* pairs, int width, int k) {
    logits += long(blockIdx.x) * width;
    pairs += 2L * blockIdx.x * k;
    Rank rank = best_up_to(logits, width, ~Rank(0));
    const Weights weights = {logits, width, widen(logits[id_of(rank)]), 1.0f};
    const float total = weights.total();
    for (int place = 0; place < k; place++) {
        if (place > 0) rank = best_up_to(logits, width, rank - 1);
        if (threadIdx.x == 0) {
            pairs[2 * place] = isfinite(weights.largest) ? id_of(rank) : NONE;
            pairs[2 * place + 1] = __float_as_uint(weights.at(id_of(rank)) / total);
        }
    }
}
