#include "commands/bench/samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace relight::bench {

Samples::Samples(std::vector<double> values) : sorted_(std::move(values)) {
  std::ranges::sort(sorted_);
}

double Samples::mean() const {
  if (sorted_.empty()) return 0;
  return std::accumulate(sorted_.begin(), sorted_.end(), 0.0) / sorted_.size();
}

double Samples::deviation() const {
  if (sorted_.empty()) return 0;
  const double center = mean();
  double squares = 0;
  for (const double value : sorted_) squares += (value - center) * (value - center);
  return std::sqrt(squares / sorted_.size());
}

double Samples::percentile(double percent) const {
  if (sorted_.empty()) return 0;
  const double place = percent / 100 * (sorted_.size() - 1);
  const auto below = static_cast<size_t>(place);
  const size_t above = std::min(below + 1, sorted_.size() - 1);
  return std::lerp(sorted_[below], sorted_[above], place - below);
}

}  // namespace relight::bench
