#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/protocol/step.h"

namespace relight::core {

// The distinct adapters of some sequences.
class AdapterSet {
 public:
  explicit AdapterSet(int32_t limit) : limit_(std::max(limit, 1)) {}

  bool fits(protocol::AdapterId adapter) const {
    return !is_new(adapter) || std::ssize(ids_) < limit_;
  }
  void add(protocol::AdapterId adapter) {
    if (is_new(adapter)) ids_.push_back(adapter);
  }

 private:
  bool is_new(protocol::AdapterId adapter) const {
    return adapter != protocol::kNoAdapter && std::ranges::find(ids_, adapter) == ids_.end();
  }

  int32_t limit_;
  std::vector<protocol::AdapterId> ids_;
};

}  // namespace relight::core
