#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace relight {

Result<std::string> read_file(const std::filesystem::path& path);

// A text file as editors save it: without its byte-order mark, and with CRLF as LF.
std::string as_plain_text(std::string text);
Result<std::string> read_text_file(const std::filesystem::path& path);

// Readers see the old contents or the new, never a part.
Result<void> replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace relight
