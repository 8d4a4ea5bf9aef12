#include "front/pictures/pixels.h"

#include <algorithm>
#include <string>

#include "front/text/bridge/pictures.h"

namespace relight::pictures {
namespace {

namespace bridge = text::bridge;

// JPEG's and GIF's own limit. Resizing takes memory for each line, however short.
constexpr uint32_t kLongestSide = 65535;

bridge::Size for_bridge(Size size) {
  return {static_cast<uint32_t>(size.width), static_cast<uint32_t>(size.height)};
}

Error broken(std::string_view reason) {
  // The bridge's own reasons are clauses. A decoder's may be anything, and end in any way.
  if (reason.starts_with("it ")) return unusable("{}", reason);
  return unusable("its file is broken ({:.200})",
                  reason.substr(0, reason.find_last_not_of(".\n ") + 1));
}

}  // namespace

Result<Size> measure(std::string_view file, int64_t most_pixels) {
  bridge::Size size{};
  std::string reason;
  if (!relight_picture_measure(bridge::text(file), &size, bridge::into(reason)))
    return broken(reason);
  if (std::max(size.width, size.height) > kLongestSide) {
    return unusable("it has {} × {} pixels, and a side may have at most {}", size.width,
                    size.height, kLongestSide);
  }
  if (most_pixels > 0 && int64_t{size.width} * size.height > most_pixels) {
    return unusable("it has {} × {} pixels, and at most {} are allowed (VLLM_MAX_IMAGE_PIXELS)",
                    size.width, size.height, most_pixels);
  }
  return Size{static_cast<int32_t>(size.width), static_cast<int32_t>(size.height)};
}

Result<Pixels> decode(std::string_view file, Size size) {
  Pixels pixels{size, {}};
  pixels.bytes.reserve(3 * size.area());
  std::string reason;
  if (!relight_picture_decode(bridge::text(file), bridge::into(pixels.bytes),
                              bridge::into(reason))) {
    return broken(reason);
  }
  return pixels;
}

Result<Pixels> resize(Pixels pixels, Size size, Filter filter) {
  if (pixels.size == size) return pixels;
  Pixels resized{size, {}};
  resized.bytes.reserve(3 * size.area());
  std::string reason;
  if (!relight_picture_resize({pixels.bytes.data(), pixels.bytes.size()}, for_bridge(pixels.size),
                              for_bridge(size), static_cast<uint8_t>(filter),
                              bridge::into(resized.bytes), bridge::into(reason))) {
    return unusable("it could not be resized ({})", reason);
  }
  return resized;
}

Pixels crop(const Pixels& pixels, int32_t left, int32_t top, Size size) {
  Pixels part{size, {}};
  part.bytes.reserve(3 * size.area());
  for (int64_t y = top; y < top + size.height; ++y) {
    const auto line = pixels.bytes.begin() + 3 * (y * pixels.size.width + left);
    part.bytes.insert(part.bytes.end(), line, line + int64_t{3} * size.width);
  }
  return part;
}

// A progressive JPEG's coefficients take two bytes a sample, beside the samples themselves.
int64_t bytes_to_decode(Size size) { return 11 * size.area(); }

int64_t bytes_to_resize(Size from, Size to) {
  return 3 * (from.area() + int64_t{from.height} * to.width + to.area());
}

}  // namespace relight::pictures
