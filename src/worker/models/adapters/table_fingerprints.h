#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/memory/vault.h"
#include "common/base/tensors/matrix_source.h"

namespace relight::models {

// A hash of each row of an embedding table or a head.
//
// PEFT saves the whole table with any adapter that touches it, mostly just as the model has it.
// With these, only the rows that differ take memory, and the model's file need not be read again.
class TableFingerprints {
 public:
  // `table` is unquantized. It is read only if the vault has nothing under `name`.
  static Result<TableFingerprints> of(const MatrixSource& table, Vault& vault,
                                      const std::string& name);

  // The rows in which `other` differs. The vault keeps the answer too.
  Result<std::vector<int32_t>> compare(const MatrixSource& other, Vault& vault,
                                       const std::string& name) const;

 private:
  Mapping hashes_;
};

}  // namespace relight::models
