#include "commands/batch/line_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

namespace relight::batch {
namespace {

constexpr size_t kBufferBytes = size_t{64} << 10;

// Any line may have a byte-order mark, because files that have one get joined with `cat`.
void trim(std::string& text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr std::string_view kSpace = " \t\r";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  text.erase(text.find_last_not_of(kSpace) + 1);
  text.erase(0, text.find_first_not_of(kSpace));
}

}  // namespace

Result<LineReader> LineReader::open(const std::filesystem::path& path, size_t max_line_bytes) {
  UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return errno_error("read " + path.string());
  return LineReader(path, std::move(file), max_line_bytes);
}

LineReader::LineReader(std::filesystem::path path, UniqueFd file, size_t max_line_bytes)
    : path_(std::move(path)), file_(std::move(file)), max_line_bytes_(max_line_bytes) {}

Result<std::optional<Line>> LineReader::next() {
  while (!at_end_) {
    Line line = TRY(read_line());
    trim(line.text);
    if (!line.text.empty() || line.too_long) return line;
  }
  return std::nullopt;
}

Result<Line> LineReader::read_line() {
  Line line{.number = ++lines_, .offset = offset_};
  while (!line.ended && !at_end_) {
    if (used_ == buffer_.size()) TRY(refill());
    const std::string_view rest = std::string_view(buffer_).substr(used_);
    const std::string_view part = rest.substr(0, rest.find('\n'));
    const size_t room = max_line_bytes_ - line.text.size();
    line.text += part.substr(0, room);
    line.too_long |= part.size() > room;
    line.ended = part.size() < rest.size();
    const size_t taken = part.size() + (line.ended ? 1 : 0);
    used_ += taken;
    offset_ += static_cast<int64_t>(taken);
  }
  return line;
}

Result<void> LineReader::refill() {
  buffer_.resize(kBufferBytes);
  const ssize_t count = TEMP_FAILURE_RETRY(::read(file_.get(), buffer_.data(), buffer_.size()));
  if (count < 0) return errno_error("read " + path_.string());
  buffer_.resize(count);
  used_ = 0;
  at_end_ = count == 0;
  return {};
}

}  // namespace relight::batch
