// Every kernel, once for each element type T and each number V of elements that a thread moves at once.
// V is 8 where rows are a multiple of that, and 1 elsewhere. `norm` becomes `norm_bf16_8`, `norm_f32_1` and so on.

#include "common.cuh"
#include "tensor.cuh"

#define T bf16
#define V 8
#include "ops.cuh"
#undef V
#define V 1
#include "ops.cuh"
#undef V
#undef T

#define T f32
#define V 8
#include "ops.cuh"
#undef V
#define V 1
#include "ops.cuh"
