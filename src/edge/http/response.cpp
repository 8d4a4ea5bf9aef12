#include "edge/http/response.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <ctime>
#include <iterator>

#include "edge/http/request.h"

namespace relight::http {

std::string format_head(const api::Response& response, const api::Headers& more_headers,
                        Framing framing, bool keep_alive) {
  std::string head =
      fmt::format("HTTP/1.1 {} {}\r\nDate: {:%a, %d %b %Y %H:%M:%S} GMT\r\n", response.status,
                  reason_phrase(response.status), fmt::gmtime(std::time(nullptr)));
  const auto add = [&](std::string_view name, const auto& value) {
    fmt::format_to(std::back_inserter(head), "{}: {}\r\n", name, value);
  };
  add("Content-Type", response.content_type);
  add("X-Content-Type-Options", "nosniff");
  if (framing == Framing::kLength) {
    add("Content-Length", response.body.size());
  } else {
    add("Cache-Control", "no-cache");
    add("X-Accel-Buffering", "no");  // Or nginx holds tokens back.
  }
  if (framing == Framing::kChunks) add("Transfer-Encoding", "chunked");
  if (!keep_alive) add("Connection", "close");
  for (const auto& [name, value] : response.headers) add(name, value);
  for (const auto& [name, value] : more_headers) add(name, value);
  return head + "\r\n";
}

void append_framed(std::string& out, std::string_view bytes, Framing framing, bool last) {
  if (framing != Framing::kChunks) {
    out += bytes;
    return;
  }
  if (!bytes.empty())
    fmt::format_to(std::back_inserter(out), "{:x}\r\n{}\r\n", bytes.size(), bytes);
  if (last) out += "0\r\n\r\n";
}

}  // namespace relight::http
