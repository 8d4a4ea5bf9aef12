#pragma once

// The Rust library's exports for pictures, under the rules of bridge.h. Pixels are 8-bit RGB, line
// after line.

#include <cstdint>

#include "front/text/bridge/bridge.h"

namespace relight::text::bridge {

struct Size {
  uint32_t width;
  uint32_t height;
};

extern "C" {

// From the header alone, and as it is once upright.
bool relight_picture_measure(Text file, Size* size, Sink<char> error);
// Its first frame, upright and on white.
bool relight_picture_decode(Text file, Sink<uint8_t> pixels, Sink<char> error);
// `filter` is Pillow's number for Lanczos, bilinear or bicubic.
bool relight_picture_resize(Slice<uint8_t> pixels, Size from, Size to, uint8_t filter,
                            Sink<uint8_t> resized, Sink<char> error);
}

}  // namespace relight::text::bridge
