#pragma once

#include <optional>

#include "common/base/result.h"

namespace relight::options {

// Gathers all that is wrong with a command into one error, so that one edit can mend it.
class Complaints {
 public:
  template <typename T>
  void note(const Result<T>& outcome) {
    if (outcome) return;
    if (all_) all_->message += " " + outcome.error().message;
    if (!all_) all_ = outcome.error();
  }

  Result<void> result() const { return all_ ? Result<void>(*all_) : Result<void>(); }

 private:
  std::optional<Error> all_;
};

}  // namespace relight::options
