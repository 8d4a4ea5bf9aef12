#include "common/base/files/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "common/base/unique_fd.h"

namespace relight {

Result<std::string> read_file(const std::filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return errno_error("read " + path.string());
  std::string contents;
  std::array<char, 65536> piece;
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), piece.data(), piece.size()))) {
    if (count < 0) return errno_error("read " + path.string());
    contents.append(piece.data(), count);
  }
  return contents;
}

std::string as_plain_text(std::string text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  size_t kept = 0;
  for (size_t i = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < text.size();
       ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

Result<std::string> read_text_file(const std::filesystem::path& path) {
  return as_plain_text(TRY(read_file(path)));
}

Result<void> replace_file(const std::filesystem::path& path, std::string_view contents) {
  const std::string draft = fmt::format("{}.{}.partial", path.string(), ::getpid());
  const auto fail = [&] {
    Error error = errno_error("write " + path.string());
    ::unlink(draft.c_str());
    return error;
  };
  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) return fail();
  while (!contents.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file.get(), contents.data(), contents.size()));
    if (count < 0) return fail();
    contents.remove_prefix(count);
  }
  if (std::rename(draft.c_str(), path.c_str()) != 0) return fail();
  return {};
}

}  // namespace relight
