#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "common/base/clock.h"
#include "common/base/progress.h"
#include "common/ipc/channel.h"
#include "common/protocol/messages.h"
#include "worker/backend/cache_storage.h"
#include "worker/backend/step_runner.h"
#include "worker/loop/fault_injector.h"
#include "worker/loop/steps/drafting.h"
#include "worker/loop/steps/gallery.h"
#include "worker/loop/steps/slot_table.h"
#include "worker/loop/steps/step.h"
#include "worker/loop/tiers/tier_store.h"
#include "worker/models/model.h"

namespace relight::worker {

// Answers the front's plans in order. If the back end overlaps steps, the next one is started
// while the device still runs the last.
class StepLoop {
 public:
  struct Parts {
    ipc::Channel& front;
    backend::StepRunner& steps;
    backend::CacheStorage& caches;
    models::Model& model;
    Progress& progress;
    Limits limits;
    std::function<Result<void>(const protocol::Adapter&)> load_adapter;
    std::set<protocol::AdapterId> adapters;  // Those that are loaded.
    FaultInjector injector;
    bool may_spin = false;
    TierStore* tiers = nullptr;
    Gallery* gallery = nullptr;        // Null on a rank whose layers read no view.
    std::optional<Drafting> drafting;  // If this rank has a draft network.
  };

  explicit StepLoop(Parts parts)
      : parts_(std::move(parts)), slots_(parts_.limits, parts_.caches.shape()) {}

  // Returns only with what ended it, which may be that the front has gone.
  Result<void> run();

 private:
  struct Launched {
    Step step;
    std::vector<protocol::BlockId> damaged_blocks;
    Time began = Time::clock::now();
  };

  void spin_until_order() const;
  void work_until_order() const;
  Result<void> obey(protocol::ToWorker order);
  Result<void> launch(protocol::StepPlan plan);
  Result<std::vector<protocol::BlockId>> check_blocks(const protocol::StepPlan& plan);
  Result<void> answer_oldest();
  Result<void> draft(const Launched& launched, protocol::StepResult& result);
  Result<void> answer_all();
  void add_adapter(const protocol::Adapter& adapter);

  Parts parts_;
  SlotTable slots_;
  std::deque<Launched> launched_;
  Time answered_at_;
};

}  // namespace relight::worker
