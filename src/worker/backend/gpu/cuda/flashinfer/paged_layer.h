#pragma once

// One layer's attention in one step, as FlashInfer's kernels are given it. They are slow to
// compile, so they see none of the project's other types, which change more often.

#include <cstdint>

namespace relight::backend::cuda {

struct PagedLayer {
  bool is_bf16 = true;  // The queries and the output. Otherwise they are float16.
  bool fp8_cache = false;
  int32_t rows = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;

  void* out = nullptr;  // Dense: [rows, heads, head size].
  const void* queries = nullptr;
  int64_t row_stride = 0;
  int32_t head_stride = 0;

  const void* blocks = nullptr;  // Each is [keys or values, KV heads, slots, head size].
  int64_t block_stride = 0;
  int32_t block_size = 0;

  // As in StepRows. A "request" is some rows of one span, and is known by the first.
  const int32_t* pages = nullptr;
  const int32_t* page_starts = nullptr;
  const int32_t* positions = nullptr;
  const int32_t* request_rows = nullptr;

  // As in Attention. The scales include those of an FP8 cache.
  float scale = 0;
  float value_scale = 1;
  float softcap = 0;
  int32_t window = 0;
  const float* sinks = nullptr;
};

}  // namespace relight::backend::cuda
