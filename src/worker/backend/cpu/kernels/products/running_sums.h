#pragma once

#include "worker/backend/cpu/kernels/products/outputs.h"
#include "worker/backend/cpu/kernels/simd/tile.h"

namespace relight::backend::cpu::RELIGHT_ISA {

// The floats to which a tile's integer sums are added, each time their scale changes. They stay in
// registers if the tile leaves enough, and otherwise in their final place.
template <int kRows>
class RunningSums {
 public:
  // For a tile's width of `sums`, from `column`. They start from zero unless it `resumes`.
  RELIGHT_INLINE RunningSums(PanelSums* sums, int column, bool resumes)
      : memory_(&sums[0][column]) {
    if constexpr (kInRegisters) {
      if (resumes) load_all();
    } else {
      if (!resumes) store_all();
    }
  }

  // Comes before each round of `add`, or the compiler would try to keep them all in registers.
  RELIGHT_INLINE void begin_round() {
    if constexpr (!kInRegisters) asm volatile("" : "+r"(memory_));
  }

  // sum += values × factor
  RELIGHT_INLINE void add(ptrdiff_t row, ptrdiff_t vector, Vec values, float factor) {
    if constexpr (kInRegisters) {
      held_[row][vector] = fma(values, splat(factor), held_[row][vector]);
    } else {
      store(place(row, vector), fma(values, splat(factor), load(place(row, vector))));
    }
  }

  RELIGHT_INLINE void finish() {
    if constexpr (kInRegisters) store_all();
  }

 private:
  static constexpr int kVectors = tile_vectors(kRows);
  static constexpr int kOperandRegisters = 6;
  static constexpr bool kInRegisters = 2 * kRows * kVectors + kOperandRegisters <= kRegisters;

  RELIGHT_INLINE float* place(ptrdiff_t row, ptrdiff_t vector) {
    return &memory_[row * kPanelWidth + vector * kLanes];
  }

  RELIGHT_INLINE void load_all() {
    RELIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      RELIGHT_UNROLL
      for (int vector = 0; vector < kVectors; ++vector)
        held_[row][vector] = load(place(row, vector));
    }
  }

  RELIGHT_INLINE void store_all() {
    RELIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      RELIGHT_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        store(place(row, vector), held_[row][vector]);
      }
    }
  }

  float* memory_;
  Vec held_[kRows][kVectors]{};
};

}  // namespace relight::backend::cpu::RELIGHT_ISA
