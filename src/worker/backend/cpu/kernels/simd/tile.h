#pragma once

// The one multiplication behind matrix products and attention: a tile of sums in registers, to
// which each step adds a lane's worth of terms. A sum's arithmetic is the same in a tile of any
// shape, which is why a row's result does not depend on the batch.

#include "worker/backend/cpu/kernels/layout.h"
#include "worker/backend/cpu/kernels/simd/simd.h"

namespace relight::backend::cpu::RELIGHT_ISA {

// How a format is multiplied. A lane's inputs fill `kParts` 32-bit words, and each word is
// broadcast and multiplied by that part of the weights.
template <Format kFormat>
struct Arithmetic {
  using Input = float;
  using Operand = Vec;
  using Sum = Vec;
  static constexpr int kParts = lane_depth(kFormat);

  RELIGHT_INLINE static Vec weights(const std::byte* lanes, int part) {
    if constexpr (kFormat == Format::kF32) return load(lanes);
    if constexpr (kFormat == Format::kF16) return load_f16(lanes);
    if constexpr (kFormat == Format::kFp8) return load_fp8(lanes);
    return as<Vec>(part == 0 ? load<Bits>(lanes) << 16 : load<Bits>(lanes) & 0xffff0000);
  }
  RELIGHT_INLINE static Vec multiply_add(Vec weights, Vec inputs, Vec sums) {
    return fma(weights, inputs, sums);
  }
  RELIGHT_INLINE static void store_inputs(Input* out, Vec values) { store(out, values); }
};

#ifdef RELIGHT_BF16_DOT
template <>
struct Arithmetic<Format::kBF16> {
  using Input = uint16_t;
  using Operand = Int;
  using Sum = Vec;
  static constexpr int kParts = 1;

  RELIGHT_INLINE static Int weights(const std::byte* lanes, int /*part*/) {
    return load<Int>(lanes);
  }
  RELIGHT_INLINE static Vec multiply_add(Int weights, Int inputs, Vec sums) {
    return bf16_dot(weights, inputs, sums);
  }
  RELIGHT_INLINE static void store_inputs(Input* out, Vec values) { store_bf16(out, values); }
};
#endif

#ifdef RELIGHT_PAIR_DOT
template <>
struct Arithmetic<Format::kFixed16> {
  using Input = int16_t;
  using Operand = Int;
  using Sum = Int;
  static constexpr int kParts = 1;

  RELIGHT_INLINE static Int weights(const std::byte* lanes, int /*part*/) {
    return load<Int>(lanes);
  }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    return pair_dot(weights, inputs, sums);
  }
};
#endif

// integer_matmul.cpp reads these weights itself.
template <Format kFormat>
  requires(is_integer(kFormat))
struct Arithmetic<kFormat> : std::conditional_t<kFormat == Format::kInt8, ByteDot, NibbleDot> {
  using Operand = Int;
  using Sum = Int;
};

// The widest tile of `rows` that leaves registers for its weights, an input and a constant.
constexpr int tile_vectors(int rows) {
  int vectors = kPanelWidth / kLanes;
  while ((rows + 1) * vectors + 2 > kRegisters) vectors /= 2;
  return vectors;
}

template <Format kFormat, int kRows>
struct Tile {
  using Math = Arithmetic<kFormat>;
  static constexpr int kVectors = tile_vectors(kRows);
  static constexpr int kWidth = kVectors * kLanes;
  static constexpr int kVectorBytes = kLanes * lane_bytes(kFormat);

  typename Math::Sum sums[kRows][kVectors];

  RELIGHT_INLINE Tile() {
    for_each([](auto& sum, int, int) { sum = typename Math::Sum{}; });
  }

  // Calls visit(sum, row, vector).
  RELIGHT_INLINE void for_each(auto visit) {
    RELIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      RELIGHT_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) visit(sums[row][vector], row, vector);
    }
  }

  // Adds one word of each row's inputs, which are `stride` bytes apart, times weights_of(vector).
  RELIGHT_INLINE void add(auto weights_of, const void* inputs, size_t stride) {
    typename Math::Operand weights[kVectors];
    RELIGHT_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) weights[vector] = weights_of(vector);
    RELIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto input = broadcast(static_cast<const std::byte*>(inputs) + row * stride);
      RELIGHT_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = Math::multiply_add(weights[vector], input, sums[row][vector]);
      }
    }
  }

  // Adds lane_depth(kFormat) terms to every sum.
  RELIGHT_INLINE void step(auto lanes_of_vector, const void* inputs, size_t stride) {
    RELIGHT_UNROLL
    for (int part = 0; part < Math::kParts; ++part) {
      add([&](int vector) RELIGHT_INLINED { return Math::weights(lanes_of_vector(vector), part); },
          static_cast<const float*>(inputs) + part, stride);
    }
  }

  // The same, for vectors that lie side by side.
  RELIGHT_INLINE void step(const std::byte* lanes, const void* inputs, size_t stride) {
    step([lanes](int vector) { return lanes + ptrdiff_t{vector} * kVectorBytes; }, inputs, stride);
  }

 private:
  RELIGHT_INLINE static auto broadcast(const std::byte* word) {
    if constexpr (std::is_same_v<typename Math::Operand, Vec>) {
      return splat(load<float>(word));
    } else {
      return Int{} + load<int32_t>(word);
    }
  }
};

// Calls run(std::integral_constant<int, rows>()), for `rows` from kLeastRows to kMostRows.
template <int kMostRows, int kLeastRows = 1>
RELIGHT_INLINE void with_rows(int rows, auto run) {
  if constexpr (kMostRows > kLeastRows) {
    if (rows < kMostRows) return with_rows<kMostRows - 1, kLeastRows>(rows, run);
  }
  run(std::integral_constant<int, kMostRows>());
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
