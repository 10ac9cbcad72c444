// The kernels for one T and V.

namespace VARIANT(ops) {

#include "attention.cu"
#include "cache.cu"
#include "choose.cu"
#include "conv.cu"
#include "linear.cu"
#include "maps.cu"
#include "norm.cu"
#include "table.cu"

// This moves single elements, and needs only one variant.
#if V == 8
#include "photos.cu"
#endif

}
