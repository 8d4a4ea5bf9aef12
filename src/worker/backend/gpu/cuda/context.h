#pragma once

#include <memory>

#include "worker/backend/device.h"
#include "worker/backend/gpu/cuda/runtime/blas.h"
#include "worker/backend/gpu/cuda/runtime/card.h"
#include "worker/backend/gpu/cuda/runtime/counters.h"
#include "worker/backend/gpu/cuda/runtime/nccl_communicator.h"
#include "worker/backend/gpu/cuda/trials/trials.h"

namespace relight::backend::cuda {

// What CUDA's parts of one back end share.
struct Context {
  static Result<std::unique_ptr<Context>> create(const BackendConfig& config,
                                                 const BackendServices& services, const Card& card,
                                                 Blas& blas);

  bool is_bf16() const { return config.dtype == DType::kBF16; }

  BackendConfig config;
  BackendServices services;
  const Card& card;
  Blas& blas;
  std::unique_ptr<Memory> memory;
  Stream stream;
  DeviceCounters counters;
  Trials trials;
  DeviceBuffer workspace;                   // For the libraries' products, which run one at a time.
  DeviceBuffer shares;                      // Of other ranks, if they are summed in order.
  std::unique_ptr<NcclCommunicator> group;  // Null in a group of one.
};

}  // namespace relight::backend::cuda
