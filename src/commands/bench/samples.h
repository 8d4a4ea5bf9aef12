#pragma once

#include <vector>

namespace relight::bench {

// Statistics as NumPy computes them, so that figures compare with vLLM's. Each is 0 of no values.
class Samples {
 public:
  explicit Samples(std::vector<double> values);

  double mean() const;
  double deviation() const;
  double median() const { return percentile(50); }
  // From 0 to 100, interpolated between the two nearest values.
  double percentile(double percent) const;

 private:
  std::vector<double> sorted_;
};

}  // namespace relight::bench
