#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/result.h"

namespace relight::protocol {

// One --inject-fault KIND=N. Steps are plans with rows, counted from 1 across restarts.
struct InjectedFault {
  enum class Kind : uint8_t {
    kCrashOnToken,           // A step runs token N.
    kHangOnToken,            // The same.
    kCrashAtPosition,        // A step runs position N of any sequence.
    kCrashAboveBatchTokens,  // A step has more than N tokens.
    kOomAboveBatchTokens,    // The same.
    kCrashAlwaysAfterStep,   // Every plan after step N.
    kCorruptKvThenCrash,     // At step N, once.
    kCorruptStateThenCrash,  // The same, for a recurrent state.
    kCrashInDraftAfterStep,  // Whenever the draft network runs after step N.
    kSlowDisk,               // Each block takes N ms longer to write to --kv-cache-dir, or to read.
    kFrontCrashOnToken,      // The front, as it takes in a prompt or a reply with token N.
    kFrontHangOnToken,       // The same.
  };

  Kind kind = Kind::kCrashOnToken;
  int64_t number = 0;

  bool operator==(const InjectedFault&) const = default;
};

Result<InjectedFault> parse_injected_fault(std::string_view text);

}  // namespace relight::protocol
