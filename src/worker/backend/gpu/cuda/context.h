#pragma once

#include <memory>

#include "worker/backend/device.h"
#include "worker/backend/gpu/cuda/runtime/blas.h"
#include "worker/backend/gpu/cuda/runtime/card.h"
#include "worker/backend/gpu/cuda/runtime/counters.h"
#include "worker/backend/gpu/cuda/runtime/nccl_communicator.h"

namespace relight::backend::cuda {

// What CUDA's parts of one back end share.
struct Context {
  static Result<std::unique_ptr<Context>> create(const BackendConfig& config,
                                                 const BackendServices& services, const Card& card,
                                                 Blas& blas);

  BackendConfig config;
  BackendServices services;
  const Card& card;
  Blas& blas;
  std::unique_ptr<Memory> memory;
  Stream stream;
  DeviceCounters counters;
  std::unique_ptr<NcclCommunicator> group;  // Null in a group of one.
};

}  // namespace relight::backend::cuda
