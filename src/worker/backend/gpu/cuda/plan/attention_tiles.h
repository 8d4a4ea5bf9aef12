#pragma once

// The shapes that FlashInfer is built for. A tile counts queries times the heads of one KV head.

#include <cstdint>

namespace relight::backend::cuda {

constexpr bool flashinfer_takes(int32_t head_size) {
  return head_size == 64 || head_size == 128 || head_size == 256;
}

enum class Tiling : uint8_t {
  kWhole,   // A block takes a prefill tile and all of its keys.
  kDecode,  // A block takes one row and a chunk of keys. Chunks count from the window's start.
  // A block takes a prefill tile and a chunk of keys. Chunks count from position 0, so a row's bits
  // depend on their size and on nothing else.
  kAligned,
};

inline constexpr int32_t kDecodeTile = 16;

constexpr int32_t prefill_tile(int32_t head_size) { return head_size < 256 ? 128 : 64; }

}  // namespace relight::backend::cuda
