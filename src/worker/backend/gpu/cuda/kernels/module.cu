// Our kernels are one module, so that the first launch makes the driver load them all or, on a card
// that is newer than the build, compile them. In a step that would look like a hang.

#include "worker/backend/gpu/cuda/kernels/attention.cu"
#include "worker/backend/gpu/cuda/kernels/kv_store.cu"
#include "worker/backend/gpu/cuda/kernels/lookup.cu"
#include "worker/backend/gpu/cuda/kernels/matmul.cu"
#include "worker/backend/gpu/cuda/kernels/recurrent.cu"
#include "worker/backend/gpu/cuda/kernels/routing.cu"
#include "worker/backend/gpu/cuda/kernels/rows.cu"
#include "worker/backend/gpu/cuda/kernels/sampling.cu"
#include "worker/backend/gpu/cuda/kernels/signals.cu"
#include "worker/backend/gpu/cuda/kernels/state_store.cu"
