#include "worker/backend/gpu/cuda/context.h"

#include <thread>

#include "worker/backend/gpu/cuda/runtime/card_address_space.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

// NCCL connects two stages at their first transfer, which would look like a hang in a step.
Result<void> connect_stages(Context& context) {
  const BackendConfig& config = context.config;
  DeviceBuffer word;
  TRY(word.reserve(context.budget, sizeof(uint64_t)));
  const std::span bytes(word.data(), word.size());
  if (config.stage > 0) context.group->receive_from_previous_stage(bytes);
  if (config.stage + 1 < config.stages) context.group->send_to_next_stage(bytes);
  Event connected;
  TRY(connected.record(context.stream));
  return context.await(connected);
}

Result<void> join_group(Context& context) {
  TRY(context.budget.take_buffer(kNcclAllowance));
  context.group = std::make_unique<NcclCommunicator>(TRY(open_nccl()), context.stream,
                                                     context.counters.collectives);
  TRY(context.group->join(context.config, *context.services.host_communicator));
  return connect_stages(context);
}

}  // namespace

Result<std::unique_ptr<Context>> Context::create(const BackendConfig& config,
                                                 const BackendServices& services, const Card& card,
                                                 Blas& blas) {
  TRY(check(cudaSetDevice(card.ordinal), "open the GPU"));
  const int64_t chunk_bytes = arena_chunk_bytes(config.memory_budget, TRY(chunk_granularity(card)));
  Budget budget(std::min(config.memory_budget, card.memory), chunk_bytes);
  Stream stream = TRY(Stream::create());
  DeviceCounters counters = TRY(DeviceCounters::attach(services.progress, budget, stream));
  auto context = std::make_unique<Context>(Context{config, services, card, blas, chunk_bytes,
                                                   budget, std::move(stream), std::move(counters)});
  if (services.host_communicator != nullptr) TRY(join_group(*context));
  return context;
}

Rows Context::rows(Activations activations) const {
  return padded_rows(activations.data, config.dtype, activations.width);
}

void Context::sum_over_ranks(Activations activations) const {
  if (config.tensor_ranks > 1) group->all_reduce(rows(activations), step.plan.rows);
}

Result<bool> Context::poll(const Event& event) const {
  // This device's own failure comes first: NCCL would report it too, as something vaguer.
  const bool passed = TRY(event.has_passed());
  if (group) TRY(group->status());
  return passed;
}

Result<void> Context::await(const Event& event) const {
  const Time since = std::chrono::steady_clock::now();
  while (!TRY(poll(event))) {
    if (group) TRY(group->status_of_wait(since));
    std::this_thread::yield();
  }
  return {};
}

}  // namespace relight::backend::cuda
