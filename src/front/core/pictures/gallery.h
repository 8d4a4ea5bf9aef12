#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "front/core/pictures/view.h"
#include "front/core/replica.h"

namespace relight::core {

// The front's account of the views that the workers hold, finished or not, once every plan so far
// has run. Workers obey plans in order and take nothing of theirs past a death, so it needs no
// acknowledgement.
class Gallery {
 public:
  explicit Gallery(const ReplicaConfig& config) : config_(config) {}

  // What was held before may now be evicted.
  void begin_step() { ++step_; }
  // Keeps it through this step. False if it has no place.
  bool hold(const View& view);
  // The same, making a place if that takes none that is held.
  bool admit(const View& view);

  bool has(const View& view) const { return entries_.contains(view.key); }
  int32_t stages_done(const View& view) const;
  // It must have a place.
  void advance(const View& view, int32_t stages_done);

  // What the next plan must tell the workers to forget.
  std::vector<ViewKey> take_evicted() { return std::exchange(evicted_, {}); }
  void on_workers_lost();

 private:
  struct Entry {
    int64_t bytes = 0;
    int32_t stages_done = 0;
    uint64_t last_held = 0;
  };

  bool make_room(int64_t bytes);

  const ReplicaConfig& config_;
  std::map<ViewKey, Entry> entries_;
  int64_t bytes_ = 0;
  uint64_t step_ = 0;
  std::vector<ViewKey> evicted_;
};

}  // namespace relight::core
