// Storing the tiles of recurrent states, and their checksums.

#include "worker/backend/cpu/kernels/simd.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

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

// Each value is multiplied by an odd number that goes with its place. That is a bijection, so a
// change to one value always changes the sum.
class TileChecksum {
 public:
  RELIGHT_INLINE void add(Vec values) {
    const Bits product = as<Bits>(values) * factors_;
    sums_ += product ^ product >> 15;
    factors_ += 2 * kLanes * kGolden;
  }
  RELIGHT_INLINE uint32_t value() const { return sum_of(sums_); }

 private:
  static constexpr uint32_t kGolden = 0x9e3779b1;

  Bits factors_ = (2 * count_from(0) + 1) * kGolden;
  Bits sums_{};
};

uint32_t store_tile(float* tile, const float* values, int64_t size) {
  TileChecksum checksum;
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec some = load_first(values + i, size - i);
    checksum.add(some);
    stream(tile + i, some);
  }
  end_streaming();
  return checksum.value();
}

uint32_t tile_checksum(const float* tile, int64_t size) {
  TileChecksum checksum;
  for (int64_t i = 0; i < size; i += kLanes) checksum.add(load(tile + i));
  return checksum.value();
}

}  // namespace

void add_state_kernels(Kernels& kernels) {
  kernels.states = {.store = store_tile, .checksum = tile_checksum};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
