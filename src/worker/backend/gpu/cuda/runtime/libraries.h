#pragma once

// NVIDIA's shared libraries, opened when first needed. So the worker starts on a machine that lacks
// them and can say which, needs NCCL only for several GPUs, and runs beside CUDA 12 or 13.

#include <cublasLt.h>
#include <cuda.h>
#include <nccl.h>

#include "common/base/result.h"

// clang-format off
#define RELIGHT_DRIVER_FUNCTIONS(F)                                                              \
  F(cuDeviceGetAttribute) F(cuMemAddressFree) F(cuMemAddressReserve) F(cuMemCreate)              \
  F(cuMemExportToShareableHandle) F(cuMemGetAllocationGranularity)                               \
  F(cuMemImportFromShareableHandle) F(cuMemMap) F(cuMemRelease) F(cuMemSetAccess) F(cuMemUnmap)

#define RELIGHT_CUBLAS_FUNCTIONS(F)                                                              \
  F(cublasLtCreate) F(cublasLtDestroy) F(cublasLtGetStatusString) F(cublasLtGetVersion)          \
  F(cublasLtMatmul) F(cublasLtMatmulAlgoGetHeuristic) F(cublasLtMatmulDescCreate)                \
  F(cublasLtMatmulDescDestroy) F(cublasLtMatmulDescSetAttribute)                                 \
  F(cublasLtMatmulPreferenceCreate) F(cublasLtMatmulPreferenceDestroy)                           \
  F(cublasLtMatmulPreferenceSetAttribute) F(cublasLtMatrixLayoutCreate)                          \
  F(cublasLtMatrixLayoutDestroy) F(cublasLtMatmulAlgoCheck)

#define RELIGHT_NCCL_FUNCTIONS(F)                                                                \
  F(ncclAllGather) F(ncclAllReduce) F(ncclCommAbort) F(ncclCommGetAsyncError)                    \
  F(ncclCommInitRank) F(ncclGetErrorString) F(ncclGetUniqueId) F(ncclGetVersion)                 \
  F(ncclGroupEnd) F(ncclGroupStart) F(ncclRecv) F(ncclSend)

// Drivers have them from 550 on.
#define RELIGHT_LOADING_FUNCTIONS(F)                                                             \
  F(cuFuncGetModule) F(cuFuncLoad) F(cuModuleEnumerateFunctions) F(cuModuleGetFunctionCount)
// clang-format on

namespace relight::backend::cuda {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RELIGHT_POINTER_TO(name) decltype(&::name) name = nullptr;
struct DriverLibrary {
  RELIGHT_DRIVER_FUNCTIONS(RELIGHT_POINTER_TO)
};
struct LoadingLibrary {
  RELIGHT_LOADING_FUNCTIONS(RELIGHT_POINTER_TO)
};
struct CublasLibrary {
  RELIGHT_CUBLAS_FUNCTIONS(RELIGHT_POINTER_TO)
};
struct NcclLibrary {
  RELIGHT_NCCL_FUNCTIONS(RELIGHT_POINTER_TO)
};
#undef RELIGHT_POINTER_TO

// A library stays open for the life of the process.
Result<DriverLibrary> open_driver();
Result<LoadingLibrary> open_loading();
Result<CublasLibrary> open_cublas();
Result<NcclLibrary> open_nccl();

}  // namespace relight::backend::cuda
