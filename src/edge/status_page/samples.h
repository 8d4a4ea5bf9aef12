#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "common/base/json.h"

namespace relight::status_page {

// By the names that /status gives them. The first kTotals only ever grow.
inline constexpr auto kQuantities = std::to_array<std::string_view>(
    {"prompt_tokens", "generated_tokens", "first_tokens", "seconds_to_first_tokens", "token_gaps",
     "seconds_between_tokens", "answered", "refused", "failed", "running", "waiting", "kv_usage"});
inline constexpr size_t kTotals = 9;

// An hour of one model's figures. A sample holds what each total grew by, and each other quantity
// as it was.
class Samples {
 public:
  static constexpr size_t kKept = 3600;

  // `figures` has the quantities that are known. Times are seconds since 1970.
  void add(double time, const json::object& figures);

  // For how long requests have been open and no token has come; 0 unless that is unusually long.
  double silent_seconds() const { return samples_.empty() ? 0 : samples_.back().silent_seconds; }

  // {"columns": [...], "rows": [...]}, of the samples after `time`.
  json::object after(double time) const;

 private:
  using Values = std::array<std::optional<double>, kQuantities.size()>;
  struct Sample {
    double time = 0;
    double seconds = 0;
    double silent_seconds = 0;
    Values values;
  };

  std::deque<Sample> samples_;
  std::optional<double> last_time_;
  std::array<double, kTotals> totals_{};
  bool is_busy_ = false;
  double silence_ = 0;
};

}  // namespace relight::status_page
