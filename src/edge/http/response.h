#pragma once

// The bytes that frame a response.

#include <cstdint>
#include <string>
#include <string_view>

#include "common/calls/response.h"

namespace relight::http {

enum class Framing : uint8_t {
  kLength,
  kChunks,
  kUntilClosed,  // A stream to an HTTP/1.0 client.
};

std::string format_head(const api::Response& response, const api::Headers& more_headers,
                        Framing framing, bool keep_alive);

// A part of a stream's body. After the `last`, the body is complete.
void append_framed(std::string& out, std::string_view bytes, Framing framing, bool last);

}  // namespace relight::http
