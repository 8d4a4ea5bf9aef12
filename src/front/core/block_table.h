#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/protocol/step.h"

namespace relight::core {

// A sequence's blocks, in order of position. Every step is recorded for crash reports, so a
// snapshot costs the same however long the table is: storage is shared, and only ever appended to.
class BlockTable {
 public:
  struct Snapshot {
    std::shared_ptr<const std::vector<protocol::BlockId>> storage;
    int32_t size = 0;

    std::vector<protocol::BlockId> copy() const {
      return {storage->begin(), storage->begin() + size};
    }
  };

  int32_t size() const { return static_cast<int32_t>(blocks_->size()); }
  std::span<const protocol::BlockId> view() const { return *blocks_; }
  Snapshot snapshot(int32_t size) const { return {blocks_, size}; }

  void push_back(protocol::BlockId block) { blocks_->push_back(block); }

  // Keeps the first `keep` blocks, and returns the others.
  std::vector<protocol::BlockId> truncate(int32_t keep) {
    std::vector<protocol::BlockId> rest(blocks_->begin() + keep, blocks_->end());
    blocks_ = std::make_shared<Storage>(blocks_->begin(), blocks_->begin() + keep);
    return rest;
  }

 private:
  using Storage = std::vector<protocol::BlockId>;
  std::shared_ptr<Storage> blocks_ = std::make_shared<Storage>();
};

}  // namespace relight::core
