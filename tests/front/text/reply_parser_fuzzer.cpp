// Any text, through any parser: deltas are whole characters, and join to the whole reply.

#include "common/base/check.h"
#include "common/base/utf8.h"
#include "tests/front/text/parsing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace relight;
  using namespace relight::text;
  if (size < 2) return 0;
  const std::string_view calls = kCallFormats[data[0] % kCallFormats.size()];
  const std::string_view reasoning = data[0] < 192 ? "" : "qwen3";
  const std::string reply = to_valid_utf8({reinterpret_cast<const char*>(data) + 2, size - 2});

  const auto parse = [&](size_t part_size) {
    return stream(*make_parser(calls, reasoning), split(reply, [&] { return part_size; }));
  };
  const ReplyPieces deltas = parse(1 + data[1] % 8);
  RELIGHT_CHECK(join(deltas) == join(parse(reply.size())));
  for (const ReplyPiece& delta : deltas) {
    RELIGHT_CHECK(!delta.text.empty() && to_valid_utf8(delta.text) == delta.text);
  }
  return 0;
}
