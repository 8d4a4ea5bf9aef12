#include "worker/backend/gpu/cuda/runtime/nccl_communicator.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <vector>

#include "worker/backend/gpu/cuda/kernels/attention/merge.h"
#include "worker/backend/gpu/cuda/kernels/signals.h"
#include "worker/backend/gpu/storage/buffers.h"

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
  // A communicator that does not block starts a thread for each collective outside a graph.
  ::setenv("NCCL_COMM_BLOCKING", "1", /*overwrite=*/1);
  stage_ = config.stage;
  rank_ = config.tensor_rank;
  ranks_ = config.tensor_ranks;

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
  const int64_t size = count * rows.stride;
  if (scratch_.empty()) {
    return note(library_.ncclAllReduce(rows.data, rows.data, size,
                                       rows.type == DType::kBF16 ? ncclBfloat16 : ncclFloat16,
                                       ncclSum, within_stage_, stream_));
  }
  const int64_t most =
      std::ssize(scratch_) / int64_t{sizeof(uint16_t)} / ranks_ / kRun * kRun * ranks_;
  for (int64_t done = 0; done < size && status_; done += most) {
    const auto width = static_cast<int32_t>(std::min(most, size - done));
    reduce_in_order({static_cast<uint16_t*>(rows.data) + done, rows.type, width, width});
  }
}

// Each rank sums one share of the row and sends that round, which moves as much as a ring does.
void NcclCommunicator::reduce_in_order(Rows values) {
  const int32_t most = round_up(ceil_div(values.width, ranks_), kRun);
  const auto share_of = [&](int32_t rank) {
    const int32_t first = std::min(rank * most, values.width);
    return columns_of(values, first, std::min(most, values.width - first));
  };
  const auto exchange = [&](int32_t peer, Rows sent, Rows received) {
    if (sent.width > 0 && status_) {
      note(library_.ncclSend(sent.data, sent.width, ncclFloat16, peer, within_stage_, stream_));
    }
    if (received.width > 0 && status_) {
      note(library_.ncclRecv(received.data, received.width, ncclFloat16, peer, within_stage_,
                             stream_));
    }
  };
  const Rows mine = share_of(rank_);
  const Rows parts{scratch_.data(), values.type, mine.width, most};
  note(library_.ncclGroupStart());
  for (int32_t peer = 0; peer < ranks_; ++peer)
    exchange(peer, share_of(peer), rows_from(parts, peer));
  note(library_.ncclGroupEnd());
  add_parts(mine, parts, ranks_, stream_);
  note(library_.ncclGroupStart());
  for (int32_t peer = 0; peer < ranks_; ++peer) {
    if (peer != rank_) exchange(peer, mine, share_of(peer));
  }
  note(library_.ncclGroupEnd());
}

void NcclCommunicator::all_gather(std::span<const std::byte> mine, std::span<std::byte> all) {
  if (!status_) return;
  advance(entered_, stream_);
  note(library_.ncclAllGather(mine.data(), all.data(), mine.size(), ncclUint8, within_stage_,
                              stream_));
}

void NcclCommunicator::send_to_next_stage(std::span<const std::byte> bytes) {
  if (!status_) return;
  note(library_.ncclSend(bytes.data(), bytes.size(), ncclUint8, stage_ + 1, across_stages_,
                         stream_));
}

void NcclCommunicator::receive_from_previous_stage(std::span<std::byte> bytes) {
  if (!status_) return;
  note(library_.ncclRecv(bytes.data(), bytes.size(), ncclUint8, stage_ - 1, across_stages_,
                         stream_));
}

Result<void> NcclCommunicator::status() {
  for (ncclComm_t* members : {&within_stage_, &across_stages_}) {
    if (*members == nullptr) continue;
    ncclResult_t later = ncclSuccess;
    note(library_.ncclCommGetAsyncError(*members, &later));
    note(later);
  }
  return status_;
}

Result<void> NcclCommunicator::status_of_wait(Time since) {
  if (now() - since > patience_) fail(ErrorKind::kUnavailable, "another rank did not answer");
  return status();
}

Result<ncclUniqueId> NcclCommunicator::new_id() {
  ncclUniqueId id{};
  note(library_.ncclGetUniqueId(&id));
  TRY(status_);
  return id;
}

void NcclCommunicator::connect(ncclComm_t& members, const ncclUniqueId& id, int32_t count,
                               int32_t rank) {
  if (!status_) return;
  note(library_.ncclCommInitRank(&members, count, id, rank));
}

void NcclCommunicator::note(ncclResult_t result) {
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
