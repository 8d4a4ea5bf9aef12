#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/protocol/step.h"

namespace relight::core {

// How long a network's forward pass takes, by its tokens. No formula would do: a dense model's time
// is flat and then linear, a mixture's climbs and then flattens, and both change with the contexts.
// So it joins recent measurements with straight lines.
class PassCosts {
 public:
  void note(protocol::PassTime pass);
  // A step has passed. What has not been measured for long is forgotten, so that a size which once
  // looked bad is tried again.
  void age();

  // Nothing if no pass has been measured.
  std::optional<double> seconds(double tokens) const;
  // Past the largest size that is known, `seconds` hopes for the best. This fears the worst.
  std::optional<double> most_seconds(double tokens) const;

 private:
  struct Knot {
    double tokens = 0;
    double seconds = 0;
    int32_t samples = 0;
    int64_t measured_at = 0;
  };

  std::array<Knot, 64> knots_;  // One for each small size, and then three for each doubling.
  int64_t steps_ = 0;
};

}  // namespace relight::core
