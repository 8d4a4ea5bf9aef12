#include "edge/status_page/samples.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace relight::status_page {
namespace {

// A request may have come just before a sample, so one sample without a token means nothing.
constexpr double kUsualSilence = 2.5;

constexpr size_t place_of(std::string_view name) {
  return std::ranges::find(kQuantities, name) - kQuantities.begin();
}

// Few digits, since an hour of them goes to a phone.
json::value rounded(std::optional<double> value) {
  if (!value) return nullptr;
  if (*value == std::floor(*value)) return static_cast<int64_t>(*value);
  return std::round(*value * 1e4) / 1e4;
}

}  // namespace

void Samples::add(double time, const json::object& figures) {
  time = std::round(time * 1e3) / 1e3;  // As it is shown, and so as a reader will ask for it.
  Sample sample{.time = time};
  for (size_t i = 0; i < kQuantities.size(); ++i) {
    const json::value* given = figures.if_contains(kQuantities[i]);
    if (given != nullptr && given->is_number()) sample.values[i] = given->to_number<double>();
    if (i >= kTotals) continue;
    const double total = std::max(sample.values[i].value_or(0), totals_[i]);
    sample.values[i] = total - std::exchange(totals_[i], total);
  }
  const auto value_of = [&](std::string_view name) { return sample.values[place_of(name)]; };
  // While no front answers, the requests that it had still wait.
  if (const std::optional<double> running = value_of("running")) {
    is_busy_ = *running + value_of("waiting").value_or(0) > 0;
  }

  // The clock may have been set back.
  while (!samples_.empty() && samples_.back().time >= time) samples_.pop_back();
  sample.seconds = time - std::exchange(last_time_, time).value_or(time);
  if (sample.seconds <= 0) return;

  const bool progressed = value_of("generated_tokens") > 0 || value_of("prompt_tokens") > 0;
  silence_ = is_busy_ && !progressed ? silence_ + sample.seconds : 0;
  sample.silent_seconds = silence_ > kUsualSilence ? silence_ : 0;
  if (samples_.size() == kKept) samples_.pop_front();
  samples_.push_back(sample);
}

json::object Samples::after(double time) const {
  json::array columns{"time", "seconds", "silent_seconds"};
  for (const std::string_view name : kQuantities) columns.emplace_back(name);
  json::array rows;
  for (auto sample = std::ranges::upper_bound(samples_, time, {}, &Sample::time);
       sample != samples_.end(); ++sample) {
    json::array row{sample->time, rounded(sample->seconds), rounded(sample->silent_seconds)};
    for (const std::optional<double> value : sample->values) row.push_back(rounded(value));
    rows.push_back(std::move(row));
  }
  json::object history{{"columns", std::move(columns)}};
  history["rows"] = std::move(rows);
  return history;
}

}  // namespace relight::status_page
