#pragma once

// The programs that lie beside `relight`.

#include <cstdint>
#include <string_view>

namespace relight::ipc {

enum class DeviceKind : uint8_t { kCpu, kCuda };

inline constexpr std::string_view kKeeperProgram = "relight-keeper";
inline constexpr std::string_view kRayProgram = "relight-ray.py";

constexpr std::string_view worker_program(DeviceKind device) {
  return device == DeviceKind::kCuda ? "relight-worker-cuda" : "relight-worker";
}

}  // namespace relight::ipc
