#pragma once

#include <string>
#include <string_view>

#include "common/base/function_ref.h"
#include "common/base/result.h"

namespace relight::client {

// Reads server-sent events, however their bytes are split.
class EventStream {
 public:
  // Calls `on_event` with the data of each event that this piece completes.
  Result<void> feed(std::string_view piece, FunctionRef<Result<void>(std::string_view)> on_event);

 private:
  std::string line_;
  std::string data_;  // Each data line so far, with a newline after it.
};

}  // namespace relight::client
