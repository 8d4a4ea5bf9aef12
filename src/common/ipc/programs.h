#pragma once

// The programs that lie beside `relight`, and what differs between the devices that they run on.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace relight::ipc {

enum class DeviceKind : uint8_t { kCpu, kCuda, kVulkan };

inline constexpr std::string_view kFrontProgram = "relight-front";
inline constexpr std::string_view kKeeperProgram = "relight-keeper";
inline constexpr std::string_view kRayProgram = "relight-ray.py";

struct DeviceFacts {
  DeviceKind kind;
  std::string_view name;  // As --device spells it.
  std::string_view worker;
  std::string_view build_command;
  // Its memory is Relight's to fill, and a worker takes so long to start that it has a standby.
  bool is_gpu;
  bool is_always_batch_invariant;
  int32_t step_sequences;  // The default sizes of a step.
  int32_t step_tokens;
};

// By kind. `auto` tries the GPUs in this order.
inline constexpr std::array<DeviceFacts, 3> kDevices = {{
    {DeviceKind::kCpu, "cpu", "relight-worker", "make", false, true, 128, 2048},
    {DeviceKind::kCuda, "cuda", "relight-worker-cuda", "make cuda", true, false, 1024, 8192},
    {DeviceKind::kVulkan, "vulkan", "relight-worker-vulkan", "make vulkan", true, true, 128, 2048},
}};

constexpr const DeviceFacts& facts_of(DeviceKind device) {
  return kDevices[static_cast<size_t>(device)];
}

constexpr std::string_view worker_program(DeviceKind device) { return facts_of(device).worker; }

}  // namespace relight::ipc
