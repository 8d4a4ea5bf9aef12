#pragma once

#include <memory>

#include "worker/backend/device.h"
#include "worker/backend/gpu/plan/step.h"
#include "worker/backend/gpu/stopwatch.h"
#include "worker/backend/gpu/storage/buffers.h"
#include "worker/backend/gpu/vendor/vendor.h"

namespace relight::backend::gpu {

// What all parts of one back end share.
struct Context {
  Context(const BackendConfig& config, const BackendServices& services,
          std::unique_ptr<Vendor> vendor);

  // Unlike a driver's own waits, these notice that another rank has failed.
  Result<bool> poll(const Mark& mark) const { return gpu::poll(mark, group); }
  Result<void> await(const Mark& mark) const { return gpu::await(mark, group); }

  Rows rows(Activations activations) const;
  // Over the tensor-parallel ranks, for the step's rows.
  void sum_over_ranks(Activations activations) const;

  BackendConfig config;
  BackendServices services;
  std::unique_ptr<Vendor> vendor;
  Traits traits = vendor->traits();
  Memory& memory = vendor->memory();
  Queue& queue = vendor->queue();
  Kernels& kernels = vendor->kernels();
  Products& products = vendor->products();
  Attender& attender = vendor->attender();
  Group* group = vendor->group();
  Step step;
  Laps laps{services.profile, queue};
};

}  // namespace relight::backend::gpu
