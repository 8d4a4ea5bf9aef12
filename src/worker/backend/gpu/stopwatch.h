#pragma once

// Where a step's time goes on a card, if BackendServices::profile asks.

#include <span>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "worker/backend/gpu/storage/packed_weight.h"
#include "worker/backend/gpu/vendor/queue.h"
#include "worker/backend/profile.h"

namespace relight::backend::gpu {

// With experts, each row goes to `top_k` of them at random.
Work work_of(const PackedWeight& weight, int32_t rows, int32_t top_k = 1);

// The operations of one step. Steps that are timed neither overlap nor become graphs.
class Laps {
 public:
  Laps(StepProfile* profile, Queue& queue) : profile_(profile), queue_(queue) {}

  bool is_on() const { return profile_ != nullptr; }
  void begin_step(std::span<const SequenceSpan> sequences);
  // Fills in the profile, once the card has finished.
  Result<void> end_step();

  Work work_of(const Attention& attention, DType cache) const;

 private:
  friend class Stopwatch;

  StepProfile* profile_;
  Queue& queue_;
  std::vector<SequenceSpan> sequences_;
  std::vector<OperationProfile> laps_;
};

// Times what is queued during its own life. They do not nest.
class Stopwatch {
 public:
  Stopwatch(Laps& laps, std::string_view operation, FunctionRef<Work()> work) : laps_(laps) {
    if (!laps.is_on()) return;
    laps.laps_.push_back({.name = operation, .work = work()});
    laps.queue_.stamp_time();
  }
  // For an operation that reads no weights or caches to speak of.
  Stopwatch(Laps& laps, std::string_view operation)
      : Stopwatch(laps, operation, [] { return Work(); }) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (laps_.is_on()) laps_.queue_.stamp_time();
  }

 private:
  Laps& laps_;
};

}  // namespace relight::backend::gpu
