#pragma once

// Searches that a block makes over one row of logits. None sorts, and none adds floats atomically,
// so each gives the same bits every time.

#include "worker/backend/gpu/cuda/kernels/threads.cuh"

namespace relight::backend::cuda {

inline constexpr int kDigitBits = 4;
inline constexpr int kDigits = 1 << kDigitBits;

struct SearchScratch {
  Ranked ranks[kWarp];
  float floats[kWarp];
  float digit_sums[kWarp][kDigits];
  float digit_totals[kDigits];
  int appended;
};

// All threads of the block must make the same calls.
struct Logits {
  float* values;  // 16-byte aligned, and readable up to the next multiple of four.
  int size;

  // Calls visit(token, logit). A token always falls to the same thread.
  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 2
    for (int first = thread_index() * 4; first < size; first += thread_count() * 4) {
      const float4 loaded = *reinterpret_cast<const float4*>(values + first);
      const float four[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < size) visit(first + i, four[i]);
      }
    }
  }

  template <typename Weight>
  __device__ float total(Weight weight) const {
    float sum = 0;
    for_each([&](int, float logit) { sum += weight(logit); });
    return block_reduce(sum, Sum{}, shared_memory<SearchScratch>().floats);
  }

  __device__ Ranked highest() const {
    Ranked best = 0;
    for_each([&](int token, float logit) { best = Max{}(best, ranked(logit, token)); });
    return block_reduce(best, Max{}, shared_memory<SearchScratch>().ranks);
  }

  // The highest key at which the weights of the logits at or above it reach `target`, found a
  // digit at a time. If they never do, a key that is below them all.
  template <typename Weight>
  __device__ uint32_t find_cut(float target, Weight weight) const {
    uint32_t prefix = 0;
    float above = 0;
    for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
      float sums[kDigits] = {};
      for_each([&](int, float logit) {
        const uint32_t digit = (key_of(logit) ^ prefix) >> shift;
        if (digit >= kDigits) return;
        const float term = weight(logit);
#pragma unroll
        for (int d = 0; d < kDigits; ++d) sums[d] += d == digit ? term : 0;
      });
      const float* totals = add_over_block(sums);
      int digit = kDigits - 1;
      for (; digit > 0 && above + totals[digit] < target; --digit) above += totals[digit];
      prefix |= static_cast<uint32_t>(digit) << shift;
    }
    return prefix;
  }

  // The first token at which the running sum of the weights passes `target`. If rounding keeps it
  // from doing so, the last token with any weight. Each round, every warp sums a part of the range.
  template <typename Weight>
  __device__ int find_crossing(float target, Weight weight) const {
    float (&sums)[kWarp] = shared_memory<SearchScratch>().floats;
    int first = 0;
    for (int end = size; end - first > 1;) {
      const int part = (end - first + warp_count() - 1) / warp_count();
      const int mine = first + warp_index() * part;
      float sum = 0;
#pragma unroll 4
      for (int token = mine + lane_index(); token < min(mine + part, end); token += kWarp) {
        sum += weight(values[token]);
      }
      sum = warp_reduce(sum, Sum{});
      if (lane_index() == 0) sums[warp_index()] = sum;
      __syncthreads();
      int chosen = 0;
      float before = 0;
      float running = 0;
      for (int warp = 0; warp < warp_count() && running <= target; ++warp) {
        if (sums[warp] == 0) continue;
        chosen = warp;
        before = running;
        running += sums[warp];
      }
      __syncthreads();
      target -= before;
      first += chosen * part;
      end = min(first + part, end);
    }
    return first;
  }

 private:
  // The totals last until the next call.
  __device__ __forceinline__ static const float* add_over_block(const float (&sums)[kDigits]) {
    auto& scratch = shared_memory<SearchScratch>();
#pragma unroll
    for (int digit = 0; digit < kDigits; ++digit) {
      const float sum = warp_reduce(sums[digit], Sum{});
      if (lane_index() == 0) scratch.digit_sums[warp_index()][digit] = sum;
    }
    __syncthreads();
    if (thread_index() < kDigits) {
      float total = 0;
      for (int w = 0; w < warp_count(); ++w) total += scratch.digit_sums[w][thread_index()];
      scratch.digit_totals[thread_index()] = total;
    }
    __syncthreads();
    return scratch.digit_totals;
  }
};

}  // namespace relight::backend::cuda
