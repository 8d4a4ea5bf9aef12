#pragma once

// Which shader multiplies a matrix, and in what tiles.

#include <cstdint>

#include "worker/backend/gpu/vulkan/runtime/arguments.h"
#include "worker/backend/gpu/vulkan/runtime/open_card.h"

namespace relight::backend::vulkan {

// Each rounds differently, so the choice never depends on the batch. Tiles change no bit.
enum class Method : uint8_t {
  kFloats,
  kBytes,     // Integer dot products, of inputs rounded to 8 bits in chunks.
  kMatrices,  // Cooperative matrices, of inputs rounded to float16.
};

Method choose_method(const Card& card, const Matrix& matrix);

// The words that a row of inputs takes once it is rounded, or 0 if it is not.
int32_t rounded_row_words(Method method, int32_t columns);

struct ProductPlan {
  Kernel kernel;
  int32_t inputs = 0;  // What a workgroup takes at once.
  int32_t rows = 0;    // Of the matrix, likewise.
};

// `inputs` is how many rows usually meet one matrix.
ProductPlan plan_product(const Card& card, const Matrix& matrix, int32_t inputs, bool gated);

}  // namespace relight::backend::vulkan
