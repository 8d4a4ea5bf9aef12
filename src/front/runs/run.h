#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/result.h"
#include "front/intake/job.h"
#include "front/request/reply.h"
#include "front/request/timeline.h"
#include "front/runs/lane.h"

namespace relight::engine {

// One accepted request: it starts its lanes, a bounded number at a time, and gathers their deltas.
class Run final : LaneOwner {
 public:
  // `wake` asks for `settle` and `take_deltas` to be called soon.
  Run(Job job, const Workshop& workshop, std::function<void()> wake);

  const Job& job() const override { return job_; }

  // Drops the lanes that have ended and starts the next, unless the reader is behind or gone.
  void settle();
  std::vector<Delta> take_deltas() { return std::exchange(deltas_, {}); }
  // The first reason stands.
  void stop(Outcome outcome, const Error& error);

  bool is_over() const { return over_; }
  bool has_started() const;
  const std::optional<Error>& error() const { return error_; }
  // Of all its lanes together, once it is over.
  const Timeline& timeline() const { return timeline_; }
  // Gives up its place in the queue, and tells the reader how it ended.
  void close();

 private:
  // The choices of one prompt that are ready to start.
  struct Followers {
    int32_t prompt = 0;
    int32_t next_choice = 1;
  };

  void on_prompt_computed(int32_t prompt, int64_t cached_tokens) override;
  void on_held(int64_t bytes) override;
  void on_fault(uint64_t number) override;
  void on_delta(Delta delta) override;
  void on_failed(const Error& error) override { stop(Outcome::kError, error); }

  bool start_next_lane();
  bool has_finished_before(int32_t index) const;
  void start_choice_of(int32_t prompt, int32_t choice);
  Standing find_standing() const;
  bool followers_wait(int32_t prompt) const;
  void add_to_timeline(const Timeline& lane);
  void finish();
  void write_receipt() const;

  Job job_;
  const Workshop& workshop_;
  const std::function<void()> wake_;

  std::vector<std::unique_ptr<Lane>> lanes_;
  int32_t next_prompt_ = 0;
  std::deque<Followers> followers_;
  std::vector<bool> computed_;  // For each prompt.
  bool paused_ = false;

  std::vector<Delta> deltas_;
  int64_t held_bytes_ = 0;
  uint64_t last_fault_ = 0;
  int32_t faults_ = 0;
  std::optional<Standing> standing_;  // As the reader was last told.
  Timeline timeline_;
  int64_t longest_lane_ = 0;
  std::optional<Error> error_;
  Outcome outcome_of_error_ = Outcome::kError;
  bool over_ = false;
};

}  // namespace relight::engine
