// The kernels for one T and V.

namespace VARIANT(ops) {

#include "choose.cu"
#include "conv.cu"
#include "linear.cu"
#include "maps.cu"
#include "norm.cu"
#include "table.cu"

// These lay out their own buffers, in rows that are a multiple of 8.
#if V == 8
#include "attention.cu"
#include "cache.cu"
#include "photos.cu"
#endif

}
