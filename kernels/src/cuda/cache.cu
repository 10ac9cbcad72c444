// Positions, and the way into the paged cache: pages × key heads × (keys, values) × PAGE_TOKENS × dim.

// `angles` is tokens × pairs × (cosine, sine). Only the widest variant is ever needed.
#if V == 8
KERNEL(rotary_angles, const int* positions, const float* frequencies, float* angles, int tokens, int pairs) {
    if (thread_number() / pairs >= tokens) return;
    const float angle = positions[thread_number() / pairs] * frequencies[thread_number() % pairs];
    store(angles + 2L * thread_number(), Floats<2>{{cosf(angle), sinf(angle)}});
}
#endif

// A team of `lanes` lanes takes one head of one token. It normalises and turns a query where it lies, does the same to
// a key on its way to the cache, and copies a value there.
KERNEL(rotate_and_store, T* qkv, const int* slots, const float* angles, const T* query_norm, const T* key_norm,
       T* cache, int tokens, int heads, int key_heads, int dim, int lanes, float query_epsilon, float key_epsilon) {
    const int team = thread_number() / lanes, first = thread_number() % lanes * V;
    const int token = team / (heads + 2 * key_heads), head = team % (heads + 2 * key_heads);
    const int slot = token < tokens ? slots[token] : NONE, pairs = slot == NONE ? 0 : dim / 2;
    const bool is_query = head < heads, is_value = head >= heads + key_heads;
    T* from = qkv + long(team) * dim;

    float scale = 1.0f;
    if (query_norm) {
        float squares = 0.0f;
        for (int at = first; at < 2 * pairs; at += lanes * V) {
            const Floats<V> values = load<V>(from + at);
            EACH(i, V) squares += values.at[i] * values.at[i];
        }
        scale = rsqrtf(over_lanes(squares, Add(), lanes) / dim + (is_query ? query_epsilon : key_epsilon));
    }
    const long page = long(slot / PAGE_TOKENS) * key_heads + (head - heads) % key_heads;
    T* to = is_query ? from : cache + ((2 * page + is_value) * PAGE_TOKENS + slot % PAGE_TOKENS) * dim;
    const T* norm = is_query ? query_norm : is_value ? nullptr : key_norm;
    for (int at = first; at < pairs; at += lanes * V) {
        Floats<V> a = load<V>(from + at), b = load<V>(from + pairs + at);
        if (norm) {
            const Floats<V> a_weights = load<V>(norm + at), b_weights = load<V>(norm + pairs + at);
            EACH(i, V) a.at[i] *= scale * a_weights.at[i], b.at[i] *= scale * b_weights.at[i];
        }
        if (!is_value) {
            const Floats<2 * V> turns = load<2 * V>(angles + 2 * (long(token) * pairs + at));
            EACH(i, V) {
                const float x = a.at[i], y = b.at[i], cosine = turns.at[2 * i], sine = turns.at[2 * i + 1];
                a.at[i] = x * cosine - y * sine;
                b.at[i] = y * cosine + x * sine;
            }
        }
        store(to + at, a);
        store(to + pairs + at, b);
    }
}
