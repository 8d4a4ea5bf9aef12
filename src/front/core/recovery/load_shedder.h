#pragma once

#include <cstdint>
#include <optional>

#include "common/base/clock.h"

namespace relight::core {

// The answer to faults that need load: smaller and plainer steps, for a while.
class LoadShedder {
 public:
  explicit LoadShedder(int32_t full_limit) : full_limit_(full_limit), limit_(full_limit) {}

  int32_t token_limit() const { return limit_; }
  bool features() const { return features_; }
  bool degraded() const { return limit_ < full_limit_ || !features_; }
  // Load was shed, and nothing has committed since.
  bool unproven() const { return unproven_; }

  // Halves the fatal step. If that was tried before, or cannot be done, features go too.
  void shed(Time now, int32_t fatal_tokens);
  // If the fatal step used what was lately given back, takes that away again and returns true.
  bool undo_growth(Time now, int32_t fatal_tokens);
  void on_commit(Time now, int32_t step_tokens, bool new_work);

 private:
  struct Level {
    int32_t limit = 0;
    bool features = true;
  };

  void wait_longer();

  int32_t full_limit_;
  int32_t limit_;
  bool features_ = true;
  bool unproven_ = false;
  bool features_first_ = true;  // What caused the last relapse is the last to be given back.
  Level safe_;  // As last shed, with the limit raised by the steps that have passed since.
  std::optional<Time> changed_at_;
  Duration wait_{};
};

}  // namespace relight::core
