#pragma once

#include <span>
#include <vector>

#include "worker/backend/batch.h"

namespace relight::backend::cpu {

// What is left of a batch once every layer has its keys and values: of each sequence, the rows from
// the first that is drawn or pooled, and at least one.
class OutputRows {
 public:
  // The result lasts until the next call, and while `whole` is borrowed.
  Batch narrow(const Batch& whole, Pooling pooling);

  // For each row of that result, its row in `whole`. They ascend.
  std::span<const int32_t> origins() const { return origins_; }

 private:
  std::vector<int32_t> origins_;
  std::vector<Token> tokens_;
  std::vector<SequenceSpan> sequences_;
  std::vector<Draw> draws_;
};

}  // namespace relight::backend::cpu
