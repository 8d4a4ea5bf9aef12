#include "common/base/tensors/vector_math.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

namespace relight {
namespace {

void divide_all(std::span<float> values, double divisor) {
  for (float& value : values) value = static_cast<float>(value / divisor);
}

float of_one_value(VectorFunction function, float x) {
  switch (function) {
    case VectorFunction::kTanh:
      return std::tanh(x);
    case VectorFunction::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case VectorFunction::kRelu:
      return x < 0 ? 0 : x;
    case VectorFunction::kGelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<float>));
    case VectorFunction::kGeluTanh:
      return x / 2 * (1 + std::tanh(0.7978845608F * (x + 0.044715F * x * x * x)));
    case VectorFunction::kSilu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

}  // namespace

void apply_function(VectorFunction function, std::span<float> values) {
  double sum = 0;
  if (function == VectorFunction::kNormalize) {
    constexpr double kShortest = 1e-12;
    for (const double value : values) sum += value * value;
    divide_all(values, std::max(std::sqrt(sum), kShortest));
  } else if (function == VectorFunction::kSoftmax) {
    const float largest = std::ranges::max(values);
    for (float& value : values) sum += value = std::exp(value - largest);
    divide_all(values, sum);
  } else {
    for (float& value : values) value = of_one_value(function, value);
  }
}

float dot_product(std::span<const float> a, std::span<const float> b) {
  using Four = float __attribute__((vector_size(16)));
  constexpr size_t kChains = 4;
  Four sums[kChains]{};
  size_t next = 0;
  while (next + 4 * kChains <= a.size()) {
#pragma GCC unroll 4
    for (Four& sum : sums) {
      Four x;
      Four y;
      std::memcpy(&x, &a[next], sizeof x);
      std::memcpy(&y, &b[next], sizeof y);
      sum += x * y;
      next += 4;
    }
  }
  const Four lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float sum = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
  for (; next < a.size(); ++next) sum += a[next] * b[next];
  return sum;
}

float similarity_of(Similarity kind, std::span<const float> a, std::span<const float> b) {
  if (kind == Similarity::kDot) return dot_product(a, b);
  if (kind == Similarity::kCosine) {
    const double squares = double{dot_product(a, a)} * dot_product(b, b);
    return squares > 0 ? static_cast<float>(dot_product(a, b) / std::sqrt(squares)) : 0;
  }
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double gap = std::abs(a[i] - b[i]);
    sum += kind == Similarity::kEuclidean ? gap * gap : gap;
  }
  return static_cast<float>(kind == Similarity::kEuclidean ? -std::sqrt(sum) : -sum);
}

}  // namespace relight
