#pragma once

// The programs that lie beside `relight`.

#include <string_view>

#include "ipc/worker_group.h"

namespace relight::ipc {

inline constexpr std::string_view kKeeperProgram = "relight-keeper";
inline constexpr std::string_view kRayProgram = "relight-ray.py";

constexpr std::string_view worker_program(DeviceKind device) {
  return device == DeviceKind::kCuda ? "relight-worker-cuda" : "relight-worker";
}

}  // namespace relight::ipc
