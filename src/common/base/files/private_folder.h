#pragma once

#include <filesystem>
#include <string>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight {

// These make what is missing, refuse a link and whatever is another user's, and take away all
// access but the owner's. A disk that is full fails as kUnavailable.
Result<UniqueFd> open_private_folder(const std::filesystem::path& path);
// For reading and writing.
Result<UniqueFd> open_private_file(int folder, const std::string& name);

}  // namespace relight
