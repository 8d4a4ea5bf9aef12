#pragma once

#include <cstdint>

namespace relight::worker {

// A rank's place in its group. Ranks are numbered stage by stage.
struct RankGrid {
  int32_t rank = 0;
  int32_t tensor_ranks = 1;
  int32_t stages = 1;

  int32_t size() const { return tensor_ranks * stages; }
  int32_t stage() const { return rank / tensor_ranks; }
  int32_t tensor_rank() const { return rank % tensor_ranks; }

  // The rank in this stage that has this tensor rank.
  int32_t member(int32_t index) const { return stage() * tensor_ranks + index; }
  int32_t next() const { return rank + tensor_ranks; }
  int32_t previous() const { return rank - tensor_ranks; }
};

}  // namespace relight::worker
