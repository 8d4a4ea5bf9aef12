#pragma once

// Bounds on what one call can make the front hold. docs/api.md states each.

#include <cstddef>
#include <cstdint>

namespace relight::api {

inline constexpr int64_t kBytesPerParsedValue = 48;  // However short its text.
inline constexpr int64_t kMaxBodyValues = 4'000'000;
inline constexpr size_t kMaxRequestIdBytes = 256;  // Every chunk repeats it.
inline constexpr int64_t kMaxStreamInterval = 4096;
inline constexpr size_t kMaxTools = 4096;
inline constexpr size_t kMaxNamespaceBytes = 256;  // The name of each of its tools repeats it.
inline constexpr size_t kMaxPrompts = 2048;

}  // namespace relight::api
