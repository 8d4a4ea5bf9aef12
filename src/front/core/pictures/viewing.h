#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "front/core/cache/kv_cache.h"
#include "front/core/pictures/gallery.h"
#include "front/core/sequence.h"
#include "front/core/step_builder.h"

namespace relight::core {

// Plans one step's rows for the prompts that have views to come. A stage of the tower is priced in
// tokens and paid from its sequence's share of the step, so pictures take turns as text does.
class Viewing {
 public:
  Viewing(const ReplicaConfig& config, KvCache& kv, Gallery& gallery, ReplicaStats& totals)
      : tower_(config.tower), kv_(kv), gallery_(gallery), totals_(totals) {}

  static bool concerns(const Sequence& sequence) { return !views_ahead(sequence).empty(); }

  // Finds places in the gallery for the views that sequences stand at, in the order given.
  void begin(std::span<Sequence* const> running);
  // It stands at a view for which there is no place yet.
  bool must_wait(const Sequence& sequence) const;

  // What its next `count` positions cost. It is never 1, which would pass for a decode.
  int32_t cost_of(const Sequence& sequence, int32_t count) const;
  // Goes as far into those positions as `tokens` pay for.
  void add_row(StepBuilder& step, Sequence& sequence, int32_t count, int32_t tokens);

 private:
  // A row in the making.
  struct Walk {
    int32_t end = 0;
    int32_t limit = 0;
    int32_t tokens = 0;
    std::vector<LookShape> looks;
    bool has_moved = false;

    // Returns whether it got there.
    bool go_to(int32_t position);
  };

  static std::span<const View> views_ahead(const Sequence& sequence) {
    return views_from(std::span(sequence.spec.views), sequence.planned);
  }

  bool admit(const View& view);
  // Each returns whether the walk is now past that.
  bool look_at(const View& view, int32_t index, Walk& walk);
  bool cross(const View& view, Sequence& sequence, Walk& walk);

  const TowerShape& tower_;
  KvCache& kv_;
  Gallery& gallery_;
  ReplicaStats& totals_;
  bool is_full_ = false;  // Once a view finds no place, no later one takes what it waits for.
  bool has_overrun_ = false;
};

}  // namespace relight::core
