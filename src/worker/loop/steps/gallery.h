#pragma once

#include <map>
#include <memory>
#include <utility>

#include "common/protocol/step.h"
#include "worker/loop/steps/slot_table.h"
#include "worker/models/towers/tower.h"

namespace relight::worker {

// The views that this rank's tower has looked at. The front decides what is kept.
class Gallery {
 public:
  explicit Gallery(models::Tower& tower) : tower_(tower) {}

  // Carries out the plan's looks, and gives the table the values of the views that its rows read.
  // The table has applied the plan.
  Result<void> obey(const protocol::StepPlan& plan, SlotTable& slots);

 private:
  Result<void> look(const protocol::View& view, const protocol::Look& look);

  models::Tower& tower_;
  std::map<ViewKey, std::shared_ptr<models::Sight>> sights_;
};

}  // namespace relight::worker
