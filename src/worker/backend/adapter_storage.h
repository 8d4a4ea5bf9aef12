#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/tensors/matrix_source.h"
#include "worker/backend/operands.h"

namespace relight::backend {

// A table with a head tied to it has two uses, which an adapter changes separately.
struct AdaptedWeight {
  const Weight* weight = nullptr;
  bool is_lookup = false;  // For embed, and not for products.

  auto operator<=>(const AdaptedWeight&) const = default;
};

// Other values, unquantized, for some of a matrix's rows and their bias. If an activation follows
// the product, they are for all of its rows, and it has no LoraUpdate.
struct Replacement {
  AdaptedWeight target;
  std::vector<int32_t> rows;  // In ascending order.
  std::unique_ptr<MatrixSource> values;
};

// Adds scale × b × a to the rows from `first_row`, where `a` is [rank, inputs] and `b` is
// [those rows, rank]. A lookup has one at most, which adds scale × b × a[i] to each row i: `a` is
// [rows, rank] and `b` is [columns, rank].
struct LoraUpdate {
  AdaptedWeight target;
  int64_t first_row = 0;
  std::unique_ptr<MatrixSource> a;
  std::unique_ptr<MatrixSource> b;
  float scale = 1;
};

// For the scale or the bias of a norm that RowOperations is given.
struct VectorReplacement {
  Vector target;
  std::vector<float> values;
};

struct AdapterParts {
  std::vector<Replacement> replacements;  // One for a target at most.
  std::vector<LoraUpdate> updates;
  std::vector<VectorReplacement> vectors;
};

// What adapters change in this rank's weights, for the rows that name them. Backend::finish_loading
// must follow these calls before the next step.
class AdapterStorage {
 public:
  virtual ~AdapterStorage() = default;

  // Packs all of it into one piece of memory, which the vault keeps under `name`. If it has one
  // already, no source is read. A failure changes nothing.
  virtual Result<void> load(int32_t adapter, const std::string& name,
                            const AdapterParts& parts) = 0;
  // Its memory is free once the vault has discarded it too.
  virtual void unload(int32_t adapter) = 0;
};

}  // namespace relight::backend
