#pragma once

#include <memory>

#include "worker/backend/device.h"
#include "worker/backend/gpu/cuda/plan/budget.h"
#include "worker/backend/gpu/cuda/plan/step_plan.h"
#include "worker/backend/gpu/cuda/runtime/blas.h"
#include "worker/backend/gpu/cuda/runtime/card.h"
#include "worker/backend/gpu/cuda/runtime/counters.h"
#include "worker/backend/gpu/cuda/runtime/nccl_communicator.h"

namespace relight::backend::cuda {

// The step that is being queued.
struct Step {
  StepPlan plan;
  const std::byte* packet = nullptr;  // The plan's, on the device.

  // With the pages of one column of the block tables.
  StepRows rows(int32_t column = 0) const {
    return {.tokens = plan.tokens.in(packet),
            .adapters = plan.adapters.in(packet),
            .positions = plan.positions.in(packet),
            .remaining = plan.remaining.in(packet),
            .page_starts = plan.page_starts.in(packet) + int64_t{column} * (plan.rows + 1),
            .pages = plan.pages.in(packet),
            .live_count = plan.live_count.in(packet),
            .count = plan.rows};
  }

  StepStates states() const {
    return {.spans = plan.state_spans.in(packet),
            .lists = plan.pages.in(packet),
            .count = plan.state_span_count,
            .state_blocks = plan.state_blocks};
  }
};

// What all parts of one back end share.
struct Context {
  static Result<std::unique_ptr<Context>> create(const BackendConfig& config,
                                                 const BackendServices& services, const Card& card,
                                                 Blas& blas);

  // Unlike CUDA's own waits, these notice that another rank has failed.
  Result<bool> poll(const Event& event) const;
  Result<void> await(const Event& event) const;

  Rows rows(Activations activations) const;
  // Over the tensor-parallel ranks, for the step's rows.
  void sum_over_ranks(Activations activations) const;

  BackendConfig config;
  BackendServices services;
  const Card& card;
  Blas& blas;
  int64_t chunk_bytes = 0;  // Of an arena.
  Budget budget;
  Stream stream;
  DeviceCounters counters;
  std::unique_ptr<NcclCommunicator> group;  // Null in a group of one.
  Step step;
};

}  // namespace relight::backend::cuda
