#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::worker {

inline constexpr std::string_view kDiskFileSuffix = ".kv";

// Sees that the folder's cache files may grow by `bytes`: that they stay within `limit` together,
// and leave some of the disk free. To that end it removes those that no server has locked, the
// least recently used first. Other writers wait for as long as the descriptor that it returns is
// open.
Result<UniqueFd> make_room(int folder, int64_t bytes, int64_t limit);

}  // namespace relight::worker
