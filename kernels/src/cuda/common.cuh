// What every kernel uses: its name, its place in the grid, loads and stores as floats, and sums over threads.
//
// A grid has one dimension, and a block has THREADS threads. The Rust side refuses a launch of 2^31 threads or more,
// so a thread's number fits in an int. Offsets into buffers are `long`.

#define JOIN_(name, type, width) name##_##type##_##width
#define JOIN(name, type, width) JOIN_(name, type, width)
#define VARIANT(name) JOIN(name, T, V)

// The host shim defines these for itself.
#ifdef __CUDACC__
#include <cuda_bf16.h>
#define KERNEL(name, ...) extern "C" __global__ void __launch_bounds__(THREADS) VARIANT(name)(__VA_ARGS__)
#define INLINE __device__ __forceinline__

INLINE unsigned pack_bf16(float low, float high) {
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

INLINE float quick_exp2(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

// tensor.cuh says which lane holds what.
INLINE void mma_bf16(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

using bf16 = __nv_bfloat16;
using f32 = float;

// Rust has these too, in device.rs, queue.rs, tiles.rs and ../step.rs.
constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr int PAGE_TOKENS = 16;
constexpr int NONE = -1;

constexpr unsigned WHOLE_WARP = 0xffffffffu;

INLINE int thread_number() { return blockIdx.x * THREADS + threadIdx.x; }
INLINE int warp_number() { return blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP; }
INLINE int lane_number() { return threadIdx.x % WARP; }

INLINE float widen(f32 value) { return value; }
INLINE float widen(bf16 value) { return __bfloat162float(value); }
INLINE void narrow(float value, f32& out) { out = value; }
INLINE void narrow(float value, bf16& out) { out = __float2bfloat16(value); }

// N elements that move as one or two 16-byte words, or as less if they are smaller.
template <typename E, int N>
struct alignas(sizeof(E) * N < 16 ? sizeof(E) * N : 16) Packed {
    E at[N];
};

template <int N>
struct Floats {
    float at[N];
};

// Runs its body for each `i` below N, unrolled so that Floats stay in registers.
#define EACH(i, N) _Pragma("unroll") for (int i = 0; i < (N); i++)

template <int N, typename E>
INLINE Floats<N> load(const E* from) {
    const Packed<E, N> packed = *reinterpret_cast<const Packed<E, N>*>(from);
    Floats<N> values;
    EACH(i, N) values.at[i] = widen(packed.at[i]);
    return values;
}

template <int N, typename E>
INLINE void store(E* to, const Floats<N>& values) {
    Packed<E, N> packed;
    EACH(i, N) narrow(values.at[i], packed.at[i]);
    *reinterpret_cast<Packed<E, N>*>(to) = packed;
}

// Copies N elements, or writes zeros if there is nothing to copy.
template <int N, typename E>
INLINE void copy_or_clear(E* to, const E* from, bool present) {
    if (present) {
        *reinterpret_cast<Packed<E, N>*>(to) = *reinterpret_cast<const Packed<E, N>*>(from);
    } else {
        store(to, Floats<N>{});
    }
}

struct Add {
    template <typename Value>
    INLINE Value operator()(Value a, Value b) const { return a + b; }
};

struct Larger {
    template <typename Value>
    INLINE Value operator()(Value a, Value b) const { return a > b ? a : b; }
};

// Combines `value` over each aligned group of `lanes` lanes, a power of two. The whole warp must call it.
template <typename Value, typename Combine>
INLINE Value over_lanes(Value value, Combine combine, int lanes = WARP) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    }
    return value;
}

// Combines `value` over the block. Every thread must call it, and each gets the same result.
template <typename Value, typename Combine>
INLINE Value over_block(Value value, Combine combine) {
    __shared__ Value of_warp[THREADS / WARP];
    value = over_lanes(value, combine);
    if (lane_number() == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < THREADS / WARP; warp++) value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
}
