#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/protocol/step.h"

namespace relight::core {

// A sequence's block table as its worker has it. Every step is recorded for crash reports, so a
// view costs the same however long the table is: storage is shared, and only ever appended to.
class BlockTable {
 public:
  struct View {
    std::shared_ptr<const std::vector<protocol::BlockId>> storage;
    size_t size = 0;

    std::vector<protocol::BlockId> copy() const {
      return {storage->begin(), storage->begin() + size};
    }
  };

  View view() const { return {blocks_, blocks_->size()}; }

  void append(std::span<const protocol::BlockId> blocks) {
    blocks_->insert(blocks_->end(), blocks.begin(), blocks.end());
  }

 private:
  using Storage = std::vector<protocol::BlockId>;
  std::shared_ptr<Storage> blocks_ = std::make_shared<Storage>();
};

}  // namespace relight::core
