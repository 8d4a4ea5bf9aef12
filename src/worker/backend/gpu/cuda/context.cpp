#include "worker/backend/gpu/cuda/context.h"

#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/vendor/memory.h"
#include "worker/backend/gpu/cuda/vendor/queue.h"

namespace relight::backend::cuda {
namespace {

// NCCL connects two stages at their first transfer, which would look like a hang in a step.
Result<void> connect_stages(Context& context) {
  const BackendConfig& config = context.config;
  DeviceBuffer word;
  TRY(word.reserve(*context.memory, sizeof(uint64_t)));
  const std::span bytes(word.data(), word.size());
  if (config.stage > 0) context.group->receive_from_previous_stage(bytes);
  if (config.stage + 1 < config.stages) context.group->send_to_next_stage(bytes);
  const std::unique_ptr<Mark> connected = CudaQueue(context.stream).new_mark();
  TRY(connected->record());
  return await(*connected, context.group.get());
}

Result<void> join_group(Context& context) {
  TRY(context.memory->budget.take_buffer(kNcclAllowance));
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
  std::unique_ptr<Memory> memory = TRY(open_card_memory(card, config.memory_budget, services));
  Stream stream = TRY(Stream::create());
  DeviceCounters counters = TRY(DeviceCounters::attach(services.progress, *memory, stream));
  auto context = std::make_unique<Context>(Context{config, services, card, blas, std::move(memory),
                                                   std::move(stream), std::move(counters)});
  if (services.host_communicator != nullptr) TRY(join_group(*context));
  return context;
}

}  // namespace relight::backend::cuda
