// Just enough of CUDA to run forebay's kernels on a CPU.
//
// Blocks run one after another. Each thread of a block is a fibre, which runs until it reaches a barrier or a shuffle.
// They take turns in rising order in even blocks and falling order in odd ones, so a missing barrier gives a wrong
// answer in one or the other. A barrier or a shuffle that some of its threads never reach is an error.

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

namespace shim {

constexpr int BLOCK = 256, LANES = 32;
constexpr size_t STACK_BYTES = 64 << 10;

struct Index {
    unsigned x;
};

// The threads that meet at a barrier or a shuffle.
struct Meeting {
    int arrived = 0;
    unsigned round = 0;
};

// What a lane shows to the rest of its warp.
using Offer = std::array<unsigned, 6>;

struct Fibre {
    jmp_buf resume;
    bool done;
    // What it waits for, and in which round.
    const Meeting* meeting;
    unsigned round;
    char stack[STACK_BYTES];
};

struct Block {
    Fibre fibres[BLOCK];
    jmp_buf scheduler;
    std::function<void()> kernel;
    Meeting barrier, shuffles[BLOCK / LANES];
    // By the parity of the round, since a lane may offer its next value before another has taken its last.
    Offer offered[2][BLOCK];
};

thread_local Index thread_index, block_index;
thread_local Block* block;

__attribute__((noinline)) void yield() {
    if (!_setjmp(block->fibres[thread_index.x].resume)) _longjmp(block->scheduler, 1);
}

void meet(Meeting& meeting, int threads) {
    if (++meeting.arrived == threads) {
        meeting = {0, meeting.round + 1};
        return;
    }
    Fibre& fibre = block->fibres[thread_index.x];
    fibre.meeting = &meeting;
    fibre.round = meeting.round;
    yield();
}

void fibre_main() {
    for (;;) {
        yield();
        block->kernel();
        block->fibres[thread_index.x].done = true;
    }
}

// Only a fibre's first start needs a ucontext, whose switches each cost a system call.
__attribute__((noinline)) void start(Fibre& fibre) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibre.stack, 0, STACK_BYTES};
    makecontext(&context, fibre_main, 0);
    if (!_setjmp(block->scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume(Fibre& fibre) {
    if (!_setjmp(block->scheduler)) _longjmp(fibre.resume, 1);
}

// False if the block's threads all wait for each other.
bool run_block() {
    for (Fibre& fibre : block->fibres) fibre.done = false, fibre.meeting = nullptr;
    for (int left = BLOCK; left > 0;) {
        bool moved = false;
        for (int turn = 0; turn < BLOCK; turn++) {
            thread_index.x = block_index.x % 2 ? BLOCK - 1 - turn : turn;
            Fibre& fibre = block->fibres[thread_index.x];
            if (fibre.done || (fibre.meeting && fibre.meeting->round == fibre.round)) continue;
            resume(fibre);
            moved = true;
            left -= fibre.done;
        }
        if (!moved) return false;
    }
    return true;
}

// What each lane of the warp offers.
const Offer* exchange(const Offer& own) {
    Meeting& meeting = block->shuffles[thread_index.x / LANES];
    Offer* offered = block->offered[meeting.round % 2];
    offered[thread_index.x] = own;
    meet(meeting, LANES);
    return offered + thread_index.x / LANES * LANES;
}

template <typename To, typename From>
To bits_as(From from) {
    To to{};
    memcpy(&to, &from, std::min(sizeof(To), sizeof(From)));
    return to;
}

struct Kernel {
    // A letter for each parameter: pointer, int or float.
    std::string signature;
    std::function<void(const uint64_t*)> call;
};

std::map<std::string, Kernel> kernels;

template <typename P>
constexpr char letter =
    std::is_pointer_v<P> ? 'p' : std::is_same_v<P, int> ? 'i' : std::is_same_v<P, float> ? 'f' : '?';

template <typename... P, size_t... I>
void call(void (*kernel)(P...), const uint64_t* words, std::index_sequence<I...>) {
    kernel(bits_as<P>(words[I])...);
}

template <typename... P>
bool enrol(const char* name, void (*kernel)(P...)) {
    auto unpack = [kernel](const uint64_t* words) { call(kernel, words, std::index_sequence_for<P...>()); };
    return kernels.emplace(name, Kernel{{letter<P>...}, unpack}).second;
}

}  // namespace shim

struct __nv_bfloat16 {
    uint16_t bits;
};

inline float __uint_as_float(unsigned bits) { return shim::bits_as<float>(bits); }
inline unsigned __float_as_uint(float value) { return shim::bits_as<unsigned>(value); }
inline float __bfloat162float(__nv_bfloat16 value) { return __uint_as_float(unsigned(value.bits) << 16); }
inline __nv_bfloat16 __float2bfloat16(float value) {
    const unsigned bits = __float_as_uint(value);
    return {uint16_t(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }
inline void __syncthreads() { shim::meet(shim::block->barrier, shim::BLOCK); }
template <typename Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
    const shim::Offer* lanes = shim::exchange(shim::bits_as<shim::Offer>(value));
    return shim::bits_as<Value>(lanes[shim::thread_index.x % shim::LANES ^ distance]);
}
inline bool __any_sync(unsigned, bool holds) {
    const shim::Offer* lanes = shim::exchange({holds});
    return std::any_of(lanes, lanes + shim::LANES, [](const shim::Offer& offer) { return offer[0]; });
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned word = 0;
    for (int i = 0; i < 4; i++) word |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return word;
}
inline unsigned pack_bf16(float low, float high) {
    return __float2bfloat16(low).bits | unsigned(__float2bfloat16(high).bits) << 16;
}
// PTX's mma.m16n8k16. Each word is two terms of a sum.
inline void mma_bf16(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    const shim::Offer* lanes = shim::exchange({a[0], a[1], a[2], a[3], b[0], b[1]});
    const int quad = shim::thread_index.x % shim::LANES / 4, part = shim::thread_index.x % 4;
    for (int i = 0; i < 4; i++) {
        for (int word = 0; word < 8; word++) {
            const unsigned x = lanes[4 * quad + word % 4][i / 2 + word / 4 * 2];
            const unsigned y = lanes[4 * (2 * part + i % 2) + word % 4][4 + word / 4];
            sums[i] += __uint_as_float(x << 16) * __uint_as_float(y << 16);
            sums[i] += __uint_as_float(x & 0xffff0000u) * __uint_as_float(y & 0xffff0000u);
        }
    }
}
using std::isfinite, std::max, std::min;

#define __expf expf
#define quick_exp2 exp2f
#define __sinf sinf
#define __shared__ static thread_local
#define threadIdx shim::thread_index
#define blockIdx shim::block_index
#define INLINE inline
#define QUOTE_(name) #name
#define QUOTE(name) QUOTE_(name)
#define KERNEL(name, ...)                                                                        \
    static void VARIANT(name)(__VA_ARGS__);                                                      \
    static const bool VARIANT(enrolled_##name) = shim::enrol(QUOTE(VARIANT(name)), VARIANT(name)); \
    static void VARIANT(name)(__VA_ARGS__)

#include "../../src/cuda/kernels.cu"

static_assert(THREADS == shim::BLOCK && WARP == shim::LANES);

// Returns what went wrong, or null.
extern "C" const char* shim_launch(const char* name, const char* signature, const uint64_t* words, unsigned blocks) {
    using namespace shim;
    const auto found = kernels.find(name);
    if (found == kernels.end()) return "there is no such kernel";
    if (found->second.signature != signature) return "its arguments do not match its parameters";
    if (blocks == 0) return "its grid is empty";

    thread_local std::unique_ptr<Block> fibres;
    if (!fibres) {
        fibres.reset(block = new Block);
        for (thread_index.x = 0; thread_index.x < BLOCK; thread_index.x++) start(block->fibres[thread_index.x]);
    }
    block->kernel = [&] { found->second.call(words); };
    for (block_index.x = 0; block_index.x < blocks; block_index.x++) {
        if (!run_block()) return fibres.reset(), "some threads never reach a barrier or a shuffle";
    }
    return nullptr;
}

// The name of kernel `number`, or null past the last.
extern "C" const char* shim_kernel_name(size_t number) {
    return number < shim::kernels.size() ? std::next(shim::kernels.begin(), number)->first.c_str() : nullptr;
}

// The unreadable bytes on each side of an allocation.
constexpr size_t GUARD_BYTES = 1 << 20;

static size_t whole_pages(size_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize(); }

// `bytes` bytes that end where a guard begins, with every bit set, so that floats are NaN.
extern "C" char* shim_allocate(size_t bytes) {
    const size_t inner = whole_pages(bytes);
    void* all = mmap(nullptr, inner + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* first = static_cast<char*>(all) + GUARD_BYTES;
    if (all == MAP_FAILED || mprotect(first, inner, PROT_READ | PROT_WRITE)) return nullptr;
    memset(first, 0xff, inner);
    return first + inner - bytes;
}

// False if the bytes between the first guard and the allocation have been written to.
extern "C" bool shim_free(char* start, size_t bytes) {
    char* first = start + bytes - whole_pages(bytes);
    const bool intact = std::all_of(first, start, [](char byte) { return byte == char(0xff); });
    munmap(first - GUARD_BYTES, whole_pages(bytes) + 2 * GUARD_BYTES);
    return intact;
}
