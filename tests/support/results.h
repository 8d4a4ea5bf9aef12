#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace relight {

// The value of a result that must be good. A bad one fails the test with its message.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

// Whether `result` is an error whose message holds `text`.
template <typename T>
testing::AssertionResult fails_with(const Result<T>& result, std::string_view text) {
  if (result) return testing::AssertionFailure() << "it succeeded";
  if (result.error().message.find(text) == std::string::npos) {
    return testing::AssertionFailure() << "it failed with: " << result.error().message;
  }
  return testing::AssertionSuccess();
}

}  // namespace relight
