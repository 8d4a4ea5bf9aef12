#pragma once

// Float32 arithmetic on the few vectors that pooling leaves. Each sum has one order.

#include <cstdint>
#include <span>

namespace relight {

enum class VectorFunction : uint8_t {
  kIdentity,
  kTanh,
  kSigmoid,
  kRelu,
  kGelu,
  kGeluTanh,
  kSilu,
  kSoftmax,
  kNormalize,  // To a Euclidean length of 1.
};

void apply_function(VectorFunction function, std::span<float> values);

// `b` is at least as long as `a`.
float dot_product(std::span<const float> a, std::span<const float> b);

// The last two are distances, negated so that the likeliest has the highest.
enum class Similarity : uint8_t { kCosine, kDot, kEuclidean, kManhattan };

float similarity_of(Similarity kind, std::span<const float> a, std::span<const float> b);

}  // namespace relight
