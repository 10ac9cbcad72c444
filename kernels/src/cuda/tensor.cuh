// One warp's product on the tensor cores: a 16 × 16 matrix times a 16 × 8 one, summed as floats.
//
// With quad = lane / 4 and part = lane % 4, a lane holds these pairs of neighbours:
//   a     row quad at column 2 × part, then 8 rows down, then 8 columns across, then both
//   b     column quad at row 2 × part, then 8 rows down
//   sums  row quad at column 2 × part, then 8 rows down

template <typename E>
struct Pair;

template <>
struct Pair<bf16> {
    unsigned bits;

    INLINE static Pair of(float first, float second) { return {pack_bf16(first, second)}; }
    // Element `i` of each.
    INLINE static Pair across(Pair a, Pair b, int i) { return {__byte_perm(a.bits, b.bits, i ? 0x7632 : 0x5410)}; }
};

template <>
struct Pair<f32> {
    float first, second;

    INLINE static Pair of(float first, float second) { return {first, second}; }
    INLINE static Pair across(Pair a, Pair b, int i) { return i ? of(a.second, b.second) : of(a.first, b.first); }

    // Takes the leading 8 bits off both, and returns them.
    INLINE Pair<bf16> peel() {
        const Pair<bf16> top = Pair<bf16>::of(first, second);
        first -= __uint_as_float(top.bits << 16);
        second -= __uint_as_float(top.bits & 0xffff0000u);
        return top;
    }
};

INLINE void multiply_add(Floats<4>& sums, const Pair<bf16> (&a)[4], const Pair<bf16> (&b)[2]) {
    mma_bf16(sums.at, {a[0].bits, a[1].bits, a[2].bits, a[3].bits}, {b[0].bits, b[1].bits});
}

// A float is the sum of three bfloat16s, and six of the nine products of their parts reach a float's last bit.
INLINE void multiply_add(Floats<4>& sums, const Pair<f32> (&a)[4], const Pair<f32> (&b)[2]) {
    Pair<bf16> a_parts[3][4], b_parts[3][2];
    EACH(i, 4) {
        Pair<f32> rest = a[i];
        EACH(part, 3) a_parts[part][i] = rest.peel();
    }
    EACH(i, 2) {
        Pair<f32> rest = b[i];
        EACH(part, 3) b_parts[part][i] = rest.peel();
    }
    // The tensor cores truncate their sums, so they add the small products first, and never to the running total.
    Floats<4> product = {};
    EACH(size, 3) EACH(part, 3 - size) multiply_add(product, a_parts[part], b_parts[2 - size - part]);
    EACH(i, 4) sums.at[i] += product.at[i];
}
