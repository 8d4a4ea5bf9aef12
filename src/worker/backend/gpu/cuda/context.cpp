#include "worker/backend/gpu/cuda/context.h"

#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/vendor/memory.h"
#include "worker/backend/gpu/cuda/vendor/queue.h"

namespace relight::backend::cuda {
namespace {

constexpr size_t kShareBytes = 32 * kMiB;

// NCCL connects two ranks at their first transfer, which would look like a hang in a step.
Result<void> connect_ranks(Context& context) {
  constexpr int32_t kValues = 1024;
  const BackendConfig& config = context.config;
  DeviceBuffer row;
  TRY(row.reserve(*context.memory, rows_bytes(config.dtype, 1, kValues)));
  const std::span bytes(row.data(), row.size());
  if (context.shares.size() > 0) context.group->all_reduce(row.rows(config.dtype, 1, kValues), 1);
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
  // Two terms have one sum, whichever comes first.
  if (context.config.batch_invariant && context.config.tensor_ranks > 2) {
    TRY(context.shares.reserve(*context.memory, kShareBytes));
    context.group->sum_in_order({context.shares.data(), context.shares.size()});
  }
  return connect_ranks(context);
}

}  // namespace

Result<std::unique_ptr<Context>> Context::create(const BackendConfig& config,
                                                 const BackendServices& services, const Card& card,
                                                 Blas& blas) {
  TRY(check(cudaSetDevice(card.ordinal), "open the GPU"));
  std::unique_ptr<Memory> memory = TRY(open_card_memory(card, config.memory_budget, services));
  Stream stream = TRY(Stream::create());
  DeviceCounters counters = TRY(DeviceCounters::attach(services.progress, *memory, stream));
  Trials trials = TRY(Trials::create(card, services));
  auto context =
      std::make_unique<Context>(Context{config, services, card, blas, std::move(memory),
                                        std::move(stream), std::move(counters), std::move(trials)});
  if (services.host_communicator != nullptr) TRY(join_group(*context));
  return context;
}

}  // namespace relight::backend::cuda
