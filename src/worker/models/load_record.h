#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/memory/vault.h"
#include "common/base/result.h"
#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::models {

// All that loading learned from a checkpoint's tensors, apart from what it packed. The worker that
// packs the last weight leaves it in the vault, and later ones ask it in place of the checkpoint,
// whose headers may list hundreds of thousands of tensors.
class LoadRecord {
 public:
  using Sources = std::vector<checkpoint::Source>;

  // The one that the vault has, or else an empty one.
  static Result<LoadRecord> open(Vault& vault);
  Result<void> keep_in(Vault& vault) const;

  bool is_complete() const { return is_complete_; }

  // A complete record answers by itself, with sources that have only their layouts. Any other
  // calls `find`, and notes the answer.
  Result<float> number(const std::string& question, FunctionRef<Result<float>()> find);
  Result<std::vector<float>> numbers(const std::string& question,
                                     FunctionRef<Result<std::vector<float>>()> find);
  Result<checkpoint::Source> source(const std::string& question,
                                    FunctionRef<Result<checkpoint::Source>()> find);
  Result<Sources> sources(const std::string& question, FunctionRef<Result<Sources>()> find);

 private:
  bool is_complete_ = false;
  std::map<std::string, std::string, std::less<>> answers_;
};

}  // namespace relight::models
