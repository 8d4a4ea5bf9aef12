// Our kernels are one module, so that the first launch makes the driver load them all or, on a card
// that is newer than the build, compile them. In a step that would look like a hang.

#include "backend/cuda/kernels/attention.cu"
#include "backend/cuda/kernels/kv_store.cu"
#include "backend/cuda/kernels/lookup.cu"
#include "backend/cuda/kernels/matmul.cu"
#include "backend/cuda/kernels/routing.cu"
#include "backend/cuda/kernels/rows.cu"
#include "backend/cuda/kernels/sampling.cu"
#include "backend/cuda/kernels/signals.cu"
