#include "front/pictures/sources.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "common/base/base64.h"
#include "common/base/files/file.h"
#include "common/base/text.h"
#include "front/pictures/pixels.h"

namespace relight::pictures {
namespace {

namespace fs = std::filesystem;

bool has_scheme(std::string_view url, std::string_view scheme) {
  return lower_case(url.substr(0, scheme.size())) == scheme;
}

Result<std::string> read_file_url(std::string_view url, const options::PictureSettings& settings,
                                  Meter meter) {
  if (settings.allowed_local_media_path.empty()) {
    return unusable("a file: URL needs a server started with --allowed-local-media-path");
  }
  url.remove_prefix(std::string_view("file:").size());
  if (url.starts_with("//localhost/")) url.remove_prefix(std::string_view("//localhost").size());
  if (url.starts_with("///")) url.remove_prefix(2);

  // Both are without links and dots, or empty if they do not exist.
  std::error_code failure;
  const fs::path folder = fs::canonical(settings.allowed_local_media_path, failure);
  const fs::path path = fs::canonical(percent_decode(url), failure);
  const bool is_inside =
      !folder.empty() &&
      std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
  // One answer for all of these, so that a client cannot learn what lies outside.
  const uintmax_t bytes = is_inside && url.starts_with('/') ? fs::file_size(path, failure) : 0;
  if (bytes == 0 || failure) return unusable("it is no file under --allowed-local-media-path");
  if (bytes > static_cast<uintmax_t>(settings.max_picture_bytes)) return too_many_bytes(settings);
  TRY(meter(static_cast<int64_t>(bytes)));
  Result<std::string> file = read_file(path);
  return file ? std::move(file) : unusable("its file cannot be read");
}

}  // namespace

bool is_data_url(std::string_view url) { return has_scheme(url, "data:"); }

Result<std::string> read_data_url(std::string_view url, const options::PictureSettings& settings) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos || !lower_case(url.substr(0, comma)).ends_with(";base64")) {
    return unusable("a data: URL must start like data:image/png;base64,");
  }
  // Tools wrap their lines, and some use the alphabet for URLs.
  std::string digits = percent_decode(url.substr(comma + 1));
  std::erase_if(digits, [](char c) { return c == '\n' || c == '\r' || c == ' '; });
  for (char& digit : digits) digit = digit == '-' ? '+' : digit == '_' ? '/' : digit;
  const auto count = static_cast<int64_t>(digits.find_last_not_of('=') + 1);
  if (count * 3 / 4 > settings.max_picture_bytes) return too_many_bytes(settings);
  std::optional<std::string> file = from_base64(digits);
  if (!file) return unusable("its data: URL is not valid base64");
  return *std::move(file);
}

Result<std::string> read_url(const std::string& url, const options::PictureSettings& settings,
                             const Fetcher& fetcher, Meter meter) {
  if (has_scheme(url, "file:")) return read_file_url(url, settings, meter);
  if (has_scheme(url, "http:") || has_scheme(url, "https:")) return fetcher.fetch(url, meter);
  return unusable("its URL must start with data:, http:, https: or file:");
}

}  // namespace relight::pictures
