#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "common/base/clock.h"
#include "worker/backend/device.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"
#include "worker/backend/gpu/cuda/runtime/stream.h"
#include "worker/backend/gpu/vendor/group.h"

namespace relight::backend::cuda {

// The front's --hang-timeout normally ends a stuck group long before this.
inline constexpr Duration kCollectivePatience = std::chrono::minutes(10);

// Queues transfers between GPUs on a stream. Any failure aborts the communicators, which makes
// their kernels return. Joining waits for every rank, and only the front ends that wait.
class NcclCommunicator final : public Group {
 public:
  explicit NcclCommunicator(const NcclLibrary& library, cudaStream_t stream, Heartbeat entered,
                            Duration patience = kCollectivePatience)
      : library_(library), stream_(stream), entered_(entered), patience_(patience) {}
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override;

  // Every rank of the group calls this, and they find each other through `host`.
  Result<void> join(const BackendConfig& config, Communicator& host);

  // From now on ranks are summed in their own order, which does not depend on a value's place.
  void sum_in_order(std::span<std::byte> scratch) { scratch_ = scratch; }

  void all_reduce(Rows rows, int32_t count) override;
  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override;
  void send_to_next_stage(std::span<const std::byte> bytes) override;
  void receive_from_previous_stage(std::span<std::byte> bytes) override;

  Result<void> status() override;
  Result<void> status_of_wait(Time since) override;

 private:
  Result<ncclUniqueId> new_id();
  void connect(ncclComm_t& members, const ncclUniqueId& id, int32_t count, int32_t rank);
  void reduce_in_order(Rows values);
  void note(ncclResult_t result);
  void fail(ErrorKind kind, std::string_view reason);

  NcclLibrary library_;
  cudaStream_t stream_;
  Heartbeat entered_;
  Duration patience_;
  int32_t stage_ = 0;
  int32_t rank_ = 0;
  int32_t ranks_ = 1;
  std::span<std::byte> scratch_;
  ncclComm_t within_stage_ = nullptr;
  ncclComm_t across_stages_ = nullptr;
  Result<void> status_;
};

}  // namespace relight::backend::cuda
