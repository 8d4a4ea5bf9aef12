#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace relight::protocol {

enum class FaultCause : uint8_t {
  kCrash,         // The worker raised a signal itself, failed a check or exited.
  kKilled,        // A signal from outside, which is no evidence against any request.
  kOutOfMemory,   // A failed allocation, or the kernel's OOM killer.
  kHang,          // No progress for the hang timeout.
  kDeviceError,   // The device failed in a way that needs a new process.
  kDeviceMemory,  // ECC: neither the KV nor the weights can be trusted.
  kBadMessage,    // The worker sent garbage, or a result that does not fit its plan.
  kKeeperLost,    // A keeper died, froze or was cut off, and its memory is gone.
};

// In the order of FaultCause, as logs, metrics and crash reports spell them.
inline constexpr std::array<std::string_view, 8> kFaultCauseNames = {
    "crash",        "killed",        "out_of_memory", "hang",
    "device_error", "device_memory", "bad_message",   "keeper_lost"};

inline std::string_view name_of(FaultCause cause) {
  return kFaultCauseNames.at(static_cast<size_t>(cause));
}

struct Fault {
  FaultCause cause = FaultCause::kCrash;
  int32_t rank = 0;    // The rank that stopped first, not those that waited for it.
  std::string detail;  // Such as "SIGSEGV". It never holds a token or text of a request.

  bool operator==(const Fault&) const = default;
};

}  // namespace relight::protocol
