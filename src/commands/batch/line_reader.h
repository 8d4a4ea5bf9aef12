#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::batch {

struct Line {
  int64_t number = 0;     // From 1, as an editor counts.
  int64_t offset = 0;     // Of its first byte in the file.
  std::string text;       // Without a byte-order mark, or white space at either end.
  bool too_long = false;  // If so, `text` is only its start.
  bool ended = false;     // By a newline, rather than by the end of the file.
};

// Reads a file or a pipe a line at a time, passing over blank ones.
class LineReader {
 public:
  static Result<LineReader> open(const std::filesystem::path& path, size_t max_line_bytes);

  // Empty at the end of the file.
  Result<std::optional<Line>> next();

 private:
  LineReader(std::filesystem::path path, UniqueFd file, size_t max_line_bytes);

  Result<Line> read_line();
  Result<void> refill();

  std::filesystem::path path_;
  UniqueFd file_;
  size_t max_line_bytes_;
  std::string buffer_;
  size_t used_ = 0;  // Of the buffer.
  int64_t lines_ = 0;
  int64_t offset_ = 0;
  bool at_end_ = false;
};

}  // namespace relight::batch
