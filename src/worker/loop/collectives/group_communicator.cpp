#include "worker/loop/collectives/group_communicator.h"

#include <cstdlib>

#include "common/base/function_ref.h"
#include "worker/loop/collectives/gloo_communicator.h"
#include "worker/loop/collectives/shared_memory_communicator.h"

namespace relight::worker {
namespace {

using backend::Communicator;

// Ranks fill hosts in order, so two that share a host share it with all between them.
class GroupCommunicator final : public Communicator {
 public:
  GroupCommunicator(const protocol::Load& load, ipc::WorkerPage& page,
                    std::unique_ptr<Communicator> near, std::unique_ptr<Communicator> far)
      : grid_(grid_of(load)),
        hosts_(load.hosts),
        page_(page),
        near_(std::move(near)),
        far_(std::move(far)) {}

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    ++page_.progress.collectives;
    between(grid_.member(0), grid_.member(grid_.tensor_ranks - 1),
            [&](Communicator& way) { way.all_gather(mine, all); });
  }

  void send_to_next_stage(std::span<const std::byte> bytes) override {
    between(grid_.rank, grid_.next(), [&](Communicator& way) { way.send_to_next_stage(bytes); });
  }

  void receive_from_previous_stage(std::span<std::byte> bytes) override {
    between(grid_.previous(), grid_.rank,
            [&](Communicator& way) { way.receive_from_previous_stage(bytes); });
  }

  Result<void> status() override { return far_ ? far_->status() : Result<void>(); }

 private:
  void between(int32_t first, int32_t last, FunctionRef<void(Communicator&)> transfer) {
    page_.waits_for_peer = true;
    transfer(hosts_[first] == hosts_[last] ? *near_ : *far_);
    page_.waits_for_peer = false;
  }

  RankGrid grid_;
  std::vector<int32_t> hosts_;
  ipc::WorkerPage& page_;
  std::unique_ptr<Communicator> near_;
  std::unique_ptr<Communicator> far_;
};

}  // namespace

RankGrid grid_of(const protocol::Load& load) {
  return {.rank = load.rank,
          .tensor_ranks = load.config.tensor_parallel_size,
          .stages = load.config.pipeline_parallel_size};
}

Result<std::unique_ptr<Communicator>> open_group_communicator(const protocol::Load& load,
                                                              ipc::KeeperLink& keeper,
                                                              ipc::KeeperLink::Duty& duty) {
  const RankGrid grid = grid_of(load);
  if (grid.size() == 1) return nullptr;
  std::unique_ptr<Communicator> near = TRY(open_shared_memory_communicator(
      duty.exchange_memory.get(), grid, !keeper.welcome().shares_cpus));
  std::unique_ptr<Communicator> far;
  if (load.hosts.front() != load.hosts.back()) {
    far = TRY(open_gloo_communicator(grid, load.address, duty.front));
  } else {
    // NCCL would otherwise listen on the network even for ranks on one host.
    ::setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  }
  return std::make_unique<GroupCommunicator>(load, keeper.page(), std::move(near), std::move(far));
}

}  // namespace relight::worker
