#pragma once

#include <cstdint>
#include <vector>

#include "common/base/cache_shape.h"
#include "worker/backend/batch.h"

namespace relight::backend {

// Gives each slot blocks of its own for good, which is all that running a model without a front
// needs.
class FixedBlocks {
 public:
  // Each slot's table has `lines` lines.
  FixedBlocks(const CacheShape& shape, int32_t slots, int32_t lines);

  // How many blocks the pool needs.
  int32_t count() const { return count_; }

  // Fills in the blocks and states of a span that starts at 0, or where its slot's last one ended.
  // They are valid until the slot's next.
  void assign(SequenceSpan& span);

 private:
  struct Holdings {
    std::vector<int32_t> table;
    std::vector<int32_t> state;
    StateSave save;
  };

  std::vector<int32_t> take(int32_t blocks);

  int32_t count_ = 0;
  std::vector<Holdings> slots_;
};

}  // namespace relight::backend
