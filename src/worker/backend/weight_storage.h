#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "common/base/tensors/matrix_source.h"
#include "worker/backend/operands.h"

namespace relight::backend {

// The operations that a matrix will be given to, which decide how it is packed.
enum class WeightUse : uint8_t {
  kLinear,  // linear, linear_all_reduce, a router or a head.
  kGated,   // gated_linear: the first half of the rows is the gate.
  kTable,   // embed and add_positions, and a head that is tied to it.
  kByHead,  // project_heads: load_experts is given a matrix for each head.
};

// Packs weights into an arena that outlives the worker, under a name that is unique on this rank.
// If an earlier worker completed that name, the source is not read. Whatever would pass the memory
// budget fails before it is touched. The back end owns what these return.
class WeightStorage {
 public:
  virtual ~WeightStorage() = default;

  // Whether it may be given matrices that have MatrixLayout::lean_bits.
  virtual bool takes_lean_matrices() const { return false; }

  virtual Result<Weight*> load_matrix(std::string_view name, const MatrixSource& source,
                                      WeightUse use) = 0;
  // Matrices of one shape and encoding, one an expert.
  virtual Result<Weight*> load_experts(std::string_view name,
                                       std::span<const MatrixSource* const> sources,
                                       WeightUse use) = 0;
  virtual Result<Vector> load_vector(std::string_view name, int64_t size,
                                     FunctionRef<void(std::span<float>)> fill) = 0;
};

}  // namespace relight::backend
