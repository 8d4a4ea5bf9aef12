#pragma once

#include <memory>
#include <optional>
#include <set>

#include "common/ipc/keeper/keeper_link.h"
#include "common/protocol/messages.h"
#include "worker/backend/device.h"
#include "worker/loop/rank_setup.h"
#include "worker/loop/steps/drafting.h"
#include "worker/loop/steps/slot_table.h"
#include "worker/loop/tiers/tier_store.h"
#include "worker/models/model.h"
#include "worker/models/towers/tower.h"

namespace relight::worker {

// One rank for one epoch: it loads, attaches the KV cache, and then runs steps.
class Worker {
 public:
  Worker(backend::Device& device, ipc::KeeperLink& keeper, ipc::KeeperLink::Duty& duty)
      : device_(device), keeper_(keeper), duty_(duty) {}

  // Returns only with what ended it.
  Result<void> serve();

 private:
  Result<void> load_model();
  Result<void> load_tower(const Folder& folder);
  Result<int64_t> memory_budget();
  Error blame_files(const Error& error);
  Result<void> load_adapters();
  Result<void> load_adapter(const protocol::Adapter& adapter);
  Result<void> report();
  Result<int32_t> attach_kv();
  Limits limits(int32_t blocks) const;
  Result<void> run_steps(int32_t blocks);
  bool overlaps_steps() const;
  std::optional<Drafting> drafting() const;

  template <typename Order>
  Result<Order> await();
  void tell(const protocol::FromWorker& message) { duty_.front.send(message); }

  backend::Device& device_;
  ipc::KeeperLink& keeper_;
  ipc::KeeperLink::Duty& duty_;

  protocol::Load load_;
  RankSetup setup_;
  std::unique_ptr<backend::Communicator> communicator_;
  TowerShape tower_shape_;
  std::unique_ptr<models::Tower> tower_;
  std::unique_ptr<backend::Backend> backend_;
  std::unique_ptr<models::Model> model_;
  std::set<protocol::AdapterId> adapters_;
  std::optional<TierStore> tiers_;
};

}  // namespace relight::worker
