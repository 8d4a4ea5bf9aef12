#pragma once

// How a card's memory is shared out.

#include <cstdint>

#include "common/base/numeric.h"
#include "common/base/result.h"

namespace relight::backend::gpu {

// What a driver takes for itself, which no call reports ahead of time.
struct Allowances {
  int64_t worker = 0;  // Context, kernels and graphs.
  int64_t standby = 0;
};

struct CardMemory {
  int64_t total = 0;
  int64_t free = 0;  // With this worker's context in place.
};

// What weights, buffers and KV may take, if all of Relight is to use `utilization` of the card.
Result<int64_t> card_budget(CardMemory memory, double utilization, Allowances allowances);

// An arena grows by this much at a time: little is wasted, and a new worker imports few chunks.
int64_t arena_chunk_bytes(int64_t budget, int64_t granularity);

// Counts what is taken of a budget. Arenas count in whole chunks.
class Budget {
 public:
  Budget(int64_t bytes, int64_t chunk_bytes) : bytes_(bytes), chunk_bytes_(chunk_bytes) {}

  Result<void> take_buffer(int64_t bytes) { return grow(buffers_, buffers_ + bytes, "buffers"); }
  void return_buffer(int64_t bytes) { buffers_ -= bytes; }
  Result<void> grow_weights_to(int64_t bytes) { return grow(weights_, chunked(bytes), "weights"); }
  Result<void> grow_kv_to(int64_t bytes) { return grow(kv_, chunked(bytes), "KV cache"); }

  int64_t chunk_bytes() const { return chunk_bytes_; }
  int64_t buffer_bytes() const { return buffers_; }
  // The largest KV cache that leaves room for the weights to grow to `weight_bytes`.
  int64_t left_for_kv(int64_t weight_bytes) const;

 private:
  int64_t chunked(int64_t bytes) const { return round_up(bytes, chunk_bytes_); }
  Result<void> grow(int64_t& part, int64_t bytes, const char* what);

  int64_t bytes_;
  int64_t chunk_bytes_;
  int64_t weights_ = 0;
  int64_t buffers_ = 0;
  int64_t kv_ = 0;
};

}  // namespace relight::backend::gpu
