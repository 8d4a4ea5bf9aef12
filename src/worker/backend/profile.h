#pragma once

// Where a step's time went, for `relight bench roofline`.

#include <map>
#include <string_view>
#include <vector>

#include "common/base/matrix_source.h"

namespace relight::backend {

// The least that an operation must read and compute, from shapes alone.
struct Work {
  double bytes = 0;  // Of weights and caches. Activations are taken to stay in the CPU's cache.
  // A multiply-add is two. Each encoding of weights has its own instructions, and its own peak.
  std::map<Encoding, double> operations;

  Work& operator+=(const Work& other) {
    bytes += other.bytes;
    for (const auto& [encoding, count] : other.operations) operations[encoding] += count;
    return *this;
  }

  double total_operations() const {
    double total = 0;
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
