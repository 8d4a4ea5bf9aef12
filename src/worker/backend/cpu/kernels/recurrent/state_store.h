#pragma once

// Writing a tile of a recurrent state to the cache, and its checksum.

#include "worker/backend/cpu/kernels/simd/simd.h"

namespace relight::backend::cpu::RELIGHT_ISA {

// A state is never written where it was read, so a plain store would first fetch each line that it
// is about to replace, and move half as much again as an update in place.
#if RELIGHT_LANES == 16 && defined(__AVX512F__)
RELIGHT_INLINE void stream(float* out, Vec values) { _mm512_stream_ps(out, values); }
RELIGHT_INLINE void end_streaming() { _mm_sfence(); }
#elif RELIGHT_LANES == 8
RELIGHT_INLINE void stream(float* out, Vec values) { _mm256_stream_ps(out, values); }
RELIGHT_INLINE void end_streaming() { _mm_sfence(); }
#else
RELIGHT_INLINE void stream(float* out, Vec values) { store(out, values); }
RELIGHT_INLINE void end_streaming() {}
#endif

// A sum over a tile's values, in any order. Each is multiplied by an odd number that goes with its
// place. That is a bijection, so a change to one value always changes the sum.
class TileChecksum {
 public:
  RELIGHT_INLINE void add(Vec values, int64_t place) {
    const Bits factors = first_factors_ + static_cast<uint32_t>(2 * place) * kGolden;
    const Bits product = as<Bits>(values) * factors;
    sums_ += product ^ product >> 15;
  }
  RELIGHT_INLINE uint32_t value() const { return sum_of(sums_); }

 private:
  static constexpr uint32_t kGolden = 0x9e3779b1;

  Bits first_factors_ = (2 * count_from(0) + 1) * kGolden;
  Bits sums_{};
};

}  // namespace relight::backend::cpu::RELIGHT_ISA
