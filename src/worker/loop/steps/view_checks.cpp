#include "worker/loop/steps/view_checks.h"

#include <algorithm>

#include "common/protocol/cache_bounds.h"

namespace relight::worker {

using protocol::require;

Result<void> check_views(const protocol::SequenceRecord& record, const TowerShape& tower,
                         int32_t most_tokens) {
  int32_t reached = 0;
  for (const auto& [place, key] : record.views) {
    const auto [shorter, longer] = std::minmax(place.columns, place.rows);
    TRY(require(shorter >= tower.shortest_side && longer <= tower.longest_side &&
                    int64_t{shorter} * longer <= most_tokens,
                "a view of a size that the tower does not take"));
    TRY(require(place.first >= reached && place.first <= record.prompt_length - place.tokens(),
                "views that overlap, or lie outside their prompt"));
    reached = place.end();
  }
  return {};
}

Result<void> check_looks(const protocol::Row& row, std::span<const protocol::View> views,
                         const TowerShape& tower) {
  TRY(require(row.count > 0 || (row.state.empty() && row.saves.empty() && !row.produces_output),
              "a row with no positions that does more than look"));
  for (const protocol::Look& look : row.looks) {
    TRY(require(look.view >= 0 && look.view < std::ssize(views) && look.first_stage >= 0 &&
                    look.first_stage < look.end_stage && look.end_stage <= tower.stages,
                "a look at a view or a stage that does not exist"));
    const int64_t bytes = look.first_stage == 0 ? tower.pixel_bytes(views[look.view].place) : 0;
    TRY(require(std::ssize(look.pixels) == bytes, "pixels that do not fit their view"));
  }
  const int32_t end = row.first + row.count;
  const std::span<const protocol::View> later = views_from(views, end);
  return require(
      !tower.seen_whole || row.count == 0 || later.empty() || later.front().place.first >= end,
      "a row that ends inside a view that is seen whole");
}

}  // namespace relight::worker
