#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace relight::pictures {

// In this folder, a failure's message completes "The picture cannot be used: ...".
template <typename... Args>
Error unusable(fmt::format_string<Args...> format, Args&&... args) {
  return make_error(ErrorKind::kInvalidRequest, format, std::forward<Args>(args)...);
}

struct Size {
  int32_t width = 0;
  int32_t height = 0;

  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

// By Pillow's numbers, which processors' configs use.
enum class Filter : uint8_t { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// RGB, line after line.
struct Pixels {
  Size size;
  std::vector<uint8_t> bytes;
};

// Of a PNG, JPEG, WebP or GIF file once it is upright. It reads only the header, and refuses more
// than `most_pixels` unless that is 0.
Result<Size> measure(std::string_view file, int64_t most_pixels);
// Its first frame, upright and on white. `size` is what `measure` gave.
Result<Pixels> decode(std::string_view file, Size size);

Result<Pixels> resize(Pixels pixels, Size size, Filter filter);
Pixels crop(const Pixels& pixels, int32_t left, int32_t top, Size size);

// The most memory that each of these takes, with its input.
int64_t bytes_to_decode(Size size);
int64_t bytes_to_resize(Size from, Size to);

}  // namespace relight::pictures
