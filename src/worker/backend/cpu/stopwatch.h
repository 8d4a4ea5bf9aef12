#pragma once

#include <string_view>

#include "common/base/clock.h"
#include "common/base/function_ref.h"
#include "worker/backend/profile.h"

namespace relight::backend::cpu {

// Adds its own lifetime to an operation's entry in `profile`. Without a profile it does nothing.
class Stopwatch {
 public:
  Stopwatch(StepProfile* profile, std::string_view operation, FunctionRef<Work()> work) {
    if (profile != nullptr) start(*profile, operation, work());
  }
  // For an operation that reads no weights or caches to speak of.
  Stopwatch(StepProfile* profile, std::string_view operation) {
    if (profile != nullptr) start(*profile, operation, {});
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    if (seconds_ != nullptr) *seconds_ += to_seconds(Time::clock::now() - began_);
  }

 private:
  void start(StepProfile& profile, std::string_view operation, const Work& work);

  double* seconds_ = nullptr;  // Operations do not nest, so the entry stays where it is.
  Time began_;
};

}  // namespace relight::backend::cpu
