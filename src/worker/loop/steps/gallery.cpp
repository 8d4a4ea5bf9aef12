#include "worker/loop/steps/gallery.h"

#include "common/protocol/cache_bounds.h"

namespace relight::worker {
namespace {

bool is_of(const models::Sight& sight, const ViewPlace& place) {
  return sight.columns == place.columns && sight.rows == place.rows;
}

}  // namespace

Result<void> Gallery::obey(const protocol::StepPlan& plan, SlotTable& slots) {
  for (const ViewKey& key : plan.forgotten_views) sights_.erase(key);
  for (const protocol::Row& row : plan.rows) {
    for (const protocol::Look& each : row.looks) {
      TRY(look(slots[row.slot].record().views[each.view], each));
    }
  }
  for (const protocol::Row& row : plan.rows) {
    const std::span<const protocol::View> views = slots[row.slot].record().views;
    for (const protocol::View& view : views_from(views, row.first)) {
      if (!view.place.overlaps(row.first, row.count)) break;
      const auto found = sights_.find(view.key);
      TRY(protocol::require(found != sights_.end() && is_of(*found->second, view.place) &&
                                found->second->stages == tower_.shape().stages,
                            "a row in a view that has not been looked at"));
      slots.show(row.slot, &view - views.data(), found->second->embeddings.data());
    }
  }
  return {};
}

Result<void> Gallery::look(const protocol::View& view, const protocol::Look& look) {
  std::shared_ptr<models::Sight>& sight = sights_[view.key];
  if (look.first_stage == 0) {
    sight = std::make_shared<models::Sight>(
        models::Sight{.columns = view.place.columns, .rows = view.place.rows});
  }
  TRY(protocol::require(sight && is_of(*sight, view.place) && sight->stages == look.first_stage,
                        "a look that does not go on from the last"));
  return tower_.advance(sight, look.end_stage, look.pixels);
}

}  // namespace relight::worker
