#include "worker/backend/gpu/cuda/runtime/nccl_communicator.h"

#include <cstdlib>
#include <thread>
#include <vector>

#include "worker/backend/gpu/cuda/kernels/signals.h"

namespace relight::backend::cuda {
namespace {

Time now() { return std::chrono::steady_clock::now(); }

// A peer's failure is reported as such, so that the front blames that rank and not this one.
ErrorKind kind_of(ncclResult_t result) {
  const bool is_remote = result == ncclRemoteError || result == ncclSystemError;
  return is_remote ? ErrorKind::kUnavailable : ErrorKind::kDevice;
}

}  // namespace

NcclCommunicator::~NcclCommunicator() {
  for (ncclComm_t members : {within_stage_, across_stages_}) {
    if (members != nullptr) library_.ncclCommAbort(members);
  }
}

Result<void> NcclCommunicator::join(const BackendConfig& config, Communicator& host) {
  // Otherwise each algorithm connects, slowly and with new memory, in the first step that uses it.
  ::setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);
  stage_ = config.stage;

  std::vector<ncclUniqueId> ids(config.tensor_ranks);
  const ncclUniqueId mine = config.tensor_rank == 0 ? TRY(new_id()) : ncclUniqueId{};
  ids.front() = mine;
  if (config.tensor_ranks > 1) {
    host.all_gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(ids)));
  }
  TRY(host.status());
  connect(within_stage_, ids.front(), config.tensor_ranks, config.tensor_rank);
  if (config.stages == 1) return status();

  ncclUniqueId id = stage_ == 0 ? TRY(new_id()) : ncclUniqueId{};
  if (stage_ > 0) host.receive_from_previous_stage(std::as_writable_bytes(std::span(&id, 1)));
  if (stage_ + 1 < config.stages) host.send_to_next_stage(std::as_bytes(std::span(&id, 1)));
  TRY(host.status());
  connect(across_stages_, id, config.stages, stage_);
  return status();
}

void NcclCommunicator::all_reduce(Rows rows, int32_t count) {
  if (!status_) return;
  advance(entered_, stream_);
  settle(within_stage_,
         library_.ncclAllReduce(rows.data, rows.data, count * rows.stride,
                                rows.type == DType::kBF16 ? ncclBfloat16 : ncclFloat16, ncclSum,
                                within_stage_, stream_));
}

void NcclCommunicator::all_gather(std::span<const std::byte> mine, std::span<std::byte> all) {
  if (!status_) return;
  advance(entered_, stream_);
  settle(within_stage_, library_.ncclAllGather(mine.data(), all.data(), mine.size(), ncclUint8,
                                               within_stage_, stream_));
}

void NcclCommunicator::send_to_next_stage(std::span<const std::byte> bytes) {
  if (!status_) return;
  settle(across_stages_, library_.ncclSend(bytes.data(), bytes.size(), ncclUint8, stage_ + 1,
                                           across_stages_, stream_));
}

void NcclCommunicator::receive_from_previous_stage(std::span<std::byte> bytes) {
  if (!status_) return;
  settle(across_stages_, library_.ncclRecv(bytes.data(), bytes.size(), ncclUint8, stage_ - 1,
                                           across_stages_, stream_));
}

Result<void> NcclCommunicator::status() {
  if (within_stage_ != nullptr) settle(within_stage_, ncclInProgress);
  if (across_stages_ != nullptr) settle(across_stages_, ncclInProgress);
  return status_;
}

Result<void> NcclCommunicator::status_of_wait(Time since) {
  if (now() - since > patience_) fail(ErrorKind::kUnavailable, "another rank did not answer");
  return status();
}

Result<ncclUniqueId> NcclCommunicator::new_id() {
  ncclUniqueId id{};
  settle(nullptr, library_.ncclGetUniqueId(&id));
  TRY(status_);
  return id;
}

void NcclCommunicator::connect(ncclComm_t& members, const ncclUniqueId& id, int32_t count,
                               int32_t rank) {
  if (!status_) return;
  ncclConfig_t options = NCCL_CONFIG_INITIALIZER;
  options.blocking = 0;
  const ncclResult_t result = library_.ncclCommInitRankConfig(&members, count, id, rank, &options);
  settle(members, result);
}

// A call that is in progress may not have reached the stream yet, and nothing may overtake it.
void NcclCommunicator::settle(ncclComm_t members, ncclResult_t result) {
  const Time deadline = now() + patience_;
  while (result == ncclInProgress) {
    const ncclResult_t asked = library_.ncclCommGetAsyncError(members, &result);
    if (asked != ncclSuccess) result = asked;
    if (result != ncclInProgress) break;
    if (now() > deadline) return fail(ErrorKind::kUnavailable, "another rank did not answer");
    std::this_thread::yield();
  }
  if (result != ncclSuccess) fail(kind_of(result), library_.ncclGetErrorString(result));
}

void NcclCommunicator::fail(ErrorKind kind, std::string_view reason) {
  if (!status_) return;
  status_ = make_error(kind, "NCCL failed: {}. NCCL_DEBUG=WARN shows more.", reason);
  // An abort waits for the graphs that hold the communicator, and the report must not.
  for (ncclComm_t* members : {&within_stage_, &across_stages_}) {
    if (*members == nullptr) continue;
    std::thread(library_.ncclCommAbort, std::exchange(*members, nullptr)).detach();
  }
}

}  // namespace relight::backend::cuda
