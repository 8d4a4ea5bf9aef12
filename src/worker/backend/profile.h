#pragma once

// Where a step's time went, for `relight bench roofline`.

#include <map>
#include <string_view>
#include <vector>

#include "common/base/tensors/matrix_source.h"

namespace relight::backend {

// The least that an operation must read, write and compute, from shapes alone.
struct Work {
  double bytes = 0;  // Of weights and caches. Activations are taken to stay in the CPU's cache.
  // A multiply-add is two. Each encoding of weights has its own instructions, and its own peak.
  std::map<Encoding, double> operations;
  double float32_operations = 0;  // On states, whatever the weights are.

  Work& operator+=(const Work& other) {
    bytes += other.bytes;
    float32_operations += other.float32_operations;
    for (const auto& [encoding, count] : other.operations) operations[encoding] += count;
    return *this;
  }

  double total_operations() const {
    double total = float32_operations;
    for (const auto& [encoding, count] : operations) total += count;
    return total;
  }
};

// All of one step's calls to one operation.
struct OperationProfile {
  std::string_view name;
  double seconds = 0;
  Work work;
};

// In order of first call.
using StepProfile = std::vector<OperationProfile>;

}  // namespace relight::backend
