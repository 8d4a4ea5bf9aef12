#pragma once

// What becomes of a tile's sums: scale, bias, addend, activation and gate.

#include "worker/backend/cpu/kernels/kernels.h"
#include "worker/backend/cpu/kernels/simd/simd.h"

namespace relight::backend::cpu::RELIGHT_ISA {

// The normal distribution function, by formula 26.2.17 of Abramowitz and Stegun: within 1e-7.
RELIGHT_INLINE Vec normal_cdf(Vec x) {
  const Vec t = 1 / fma(abs(x), splat(0.2316419F), splat(1));
  Vec series = splat(1.330274429F);
  series = fma(series, t, splat(-1.821255978F));
  series = fma(series, t, splat(1.781477937F));
  series = fma(series, t, splat(-0.356563782F));
  series = fma(series, t, splat(0.319381530F));
  const Vec tail = series * t * 0.39894228F * exp2(x * x * (-kLog2E / 2));
  return x < 0 ? tail : 1 - tail;
}

template <Activation::Kind kActivation>
RELIGHT_INLINE Vec activate(Vec x) {
  if constexpr (kActivation == Activation::kSilu) return times_sigmoid(x, x);
  if constexpr (kActivation == Activation::kGelu) return x * normal_cdf(x);
  if constexpr (kActivation == Activation::kGeluTanh) {
    return times_sigmoid(x, x * fma(x * x, splat(0.0713548163F), splat(1.5957691216F)));
  }
  if constexpr (kActivation == Activation::kReluSquared) return x < 0 ? Vec{} : x * x;
  if constexpr (kActivation == Activation::kSigmoid) return times_sigmoid(splat(1), x);
  return x;
}

// The comparisons let a NaN through.
template <Activation::Kind kActivation>
RELIGHT_INLINE Vec gate_by(Vec gate, Vec up, const Activation& activation) {
  if constexpr (kActivation == Activation::kClampedSwiglu) {
    const Vec limit = splat(activation.limit);
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up;
    return times_sigmoid(gate, gate * activation.slope) * ((up < -limit ? -limit : up) + 1);
  }
  return activate<kActivation>(gate) * up;
}

// One vector of a panel's outputs, before the activation.
struct OutputLanes {
  RELIGHT_INLINE OutputLanes(const PanelTask& task, int lane, int64_t column, int64_t first_row)
      : scales(task.scales == nullptr ? splat(1) : load(task.scales + lane)),
        bias(task.bias == nullptr ? Vec{} : load(task.bias + lane)),
        addend(task.addend == nullptr ? nullptr
                                      : task.addend + first_row * task.addend_stride + column),
        addend_stride(task.addend_stride),
        lane(lane) {}

  RELIGHT_INLINE Vec at(const PanelSums* sums, int row, int count) const {
    const Vec value = fma(load(&sums[row][lane]), scales, bias);
    if (addend == nullptr) [[likely]] {
      return value;
    }
    return value + load_first(addend + row * addend_stride, count);
  }

  Vec scales;
  Vec bias;
  const float* addend;
  int64_t addend_stride;
  int lane;
};

template <Activation::Kind kActivation>
void write_activated(const PanelTask& task, const PanelSums* sums, int64_t first_row, int rows) {
  const int64_t stride = task.out_stride;
  for (int column = 0; column < task.outputs; column += kLanes) {
    const int count = task.outputs - column;
    float* out = task.out + first_row * stride + column;
    const OutputLanes lanes(task, column, column, first_row);
    if (task.gated) {
      const OutputLanes ups(task, kPanelWidth / 2 + column, task.up_offset + column, first_row);
      for (int row = 0; row < rows; ++row, out += stride) {
        const Vec gate = lanes.at(sums, row, count);
        store_first(out, gate_by<kActivation>(gate, ups.at(sums, row, count), task.activation),
                    count);
      }
    } else {
      for (int row = 0; row < rows; ++row, out += stride) {
        store_first(out, activate<kActivation>(lanes.at(sums, row, count)), count);
      }
    }
  }
}

RELIGHT_INLINE void write_outputs(const PanelTask& task, const PanelSums* sums, int64_t first_row,
                                  int rows) {
  constexpr decltype(&write_activated<Activation::kNone>) kWriters[] = {
      write_activated<Activation::kNone>,         write_activated<Activation::kSilu>,
      write_activated<Activation::kGelu>,         write_activated<Activation::kGeluTanh>,
      write_activated<Activation::kReluSquared>,  write_activated<Activation::kSigmoid>,
      write_activated<Activation::kClampedSwiglu>};
  kWriters[task.activation.kind](task, sums, first_row, rows);
}

// Stores leave the core in order, so each one that missed the cache would hold up the next tile.
RELIGHT_INLINE void prefetch_outputs(const PanelTask& task, int64_t first_row, int rows) {
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const float* out = task.out + row * task.out_stride;
    __builtin_prefetch(out, 1);
    __builtin_prefetch(out + task.outputs - 1, 1);
  }
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
