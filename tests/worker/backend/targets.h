#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "worker/backend/device.h"

namespace relight::backend::test {

// One way to run the operations: a device, with one set of kernels, at one precision.
struct Target {
  std::string name;  // Letters, digits and underscores.
  // A device without threads of its own ignores their number.
  std::function<std::unique_ptr<Device>(int threads)> open;
  DType dtype = DType::kBF16;
  // The largest error allowed, as a share of the root mean square of the expected values.
  double tolerance = 0;
  // The same, where integer weights may be given rounded inputs.
  double integer_tolerance = 0;
  // A row's result does not depend on the batch, the chunking or the threads.
  bool is_invariant = false;
};

// Each program that links relight_op_tests defines this.
std::vector<Target> targets();

}  // namespace relight::backend::test
