#pragma once

// Attention that looks both ways, straight from the rows of a step.

#include <cstddef>
#include <cstdint>

#include "worker/backend/cpu/kernels/layout.h"

namespace relight::backend::cpu {

// Keys are taken in blocks of this many, counted from the start of their sequence.
inline constexpr int32_t kEncoderKeys = 128;
// At most this many queries share one packing of each block.
inline constexpr int32_t kEncoderQueries = 256;

// Some queries of one head of one sequence. No result depends on which others come with it.
struct EncoderTask {
  // Each points at the head in the sequence's first row.
  const float* queries = nullptr;
  const float* keys = nullptr;
  const float* values = nullptr;
  int64_t stride = 0;
  float* out = nullptr;
  int64_t out_stride = 0;

  int32_t length = 0;  // Of the sequence.
  int32_t first_query = 0;
  int32_t end_query = 0;
  int32_t size = 0;  // Of the head.

  // As in Attention. `bias`, unless null, points at the head's entry for a distance of 0.
  float scale = 0;
  float softcap = 0;
  int32_t window = 0;
  const float* bias = nullptr;
  int32_t bias_radius = 0;

  float* scratch = nullptr;  // Starts on a cache line.
};

constexpr int64_t encoder_scratch_floats(int32_t head_size) {
  const int64_t padded = (int64_t{head_size} + kBlockDepth - 1) / kBlockDepth * kBlockDepth;
  return 2 * (kEncoderQueries + kEncoderKeys + 8) * padded + 3 * kEncoderQueries;
}

struct EncoderKernels {
  void (*attend)(const EncoderTask& task) = nullptr;
  // The same in 16 bits, if the instruction set has a faster way to multiply those.
  void (*attend_narrow)(const EncoderTask& task) = nullptr;
};

}  // namespace relight::backend::cpu
