#pragma once

// What a plan may say of views, so that it leads neither the tower nor a kernel out of bounds.

#include <cstdint>
#include <span>

#include "common/base/result.h"
#include "common/protocol/step.h"

namespace relight::worker {

Result<void> check_views(const protocol::SequenceRecord& record, const TowerShape& tower,
                         int32_t most_tokens);
// Of a row that fits its sequence, whose `views` have been checked.
Result<void> check_looks(const protocol::Row& row, std::span<const protocol::View> views,
                         const TowerShape& tower);

}  // namespace relight::worker
