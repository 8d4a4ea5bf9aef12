#pragma once

// The shapes that FlashInfer is built for. A tile counts queries times the heads of one KV head.

#include <cstdint>

namespace relight::backend::cuda {

constexpr bool flashinfer_takes(int32_t head_size) {
  return head_size == 64 || head_size == 128 || head_size == 256;
}

inline constexpr int32_t kDecodeTile = 16;

constexpr int32_t prefill_tile(int32_t head_size) { return head_size < 256 ? 128 : 64; }

}  // namespace relight::backend::cuda
