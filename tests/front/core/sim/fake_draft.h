#pragma once

#include <cstdint>
#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/model.h"

namespace relight::core::sim {

// A draft network for one row. A wrong guess changes no output, so clients would never notice a
// spoiled cache. This network therefore checks every position that it reads.
class FakeDraft {
 public:
  struct Place {
    KvSlot& slot;
    bool is_condemned = false;  // A check has reported its block.
  };
  using Cache = FunctionRef<Place(int32_t position)>;

  // `tokens` are all that have committed, with the row's samples.
  FakeDraft(DraftMethod method, protocol::AdapterId adapter, std::vector<Token> tokens,
            Cache cache);

  // What a worker does once the row is sampled. Returns the proposals, and counts the tokens of
  // each pass.
  std::vector<Token> run(const protocol::Row& row, bool feeds_head, bool has_sampled,
                         std::vector<int32_t>& passes);

 private:
  uint64_t value_at(int32_t position) const;
  void write(int32_t first, int32_t end);
  void read_before(int32_t end) const;

  int32_t shift_;  // A head's position depends on the next token too.
  protocol::AdapterId adapter_;
  std::vector<Token> tokens_;
  Cache cache_;
};

}  // namespace relight::core::sim
