// Any text, through any parser: deltas are whole characters, and join to the whole reply.

#include "common/base/check.h"
#include "common/base/utf8.h"
#include "tests/front/text/parsing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace relight;
  using namespace relight::text;
  if (size < 3) return 0;
  ReplyPlan plan = plan_of(tool_formats()[data[0] % tool_formats().size()]);
  if (!plan.reasoning && data[1] < reasoning_formats().size()) {
    plan.reasoning = reasoning_formats()[data[1]];
    if (plan.messages() != nullptr) plan.calls = nullptr;
  }
  plan.guidance = static_cast<Guidance>(data[2] / 8 % 3);
  plan.tools[0].strict = data[2] >= 128;
  const std::string reply = to_valid_utf8({reinterpret_cast<const char*>(data) + 3, size - 3});

  const ReplyPieces deltas = stream(plan, split(reply, [&] { return 1 + data[2] % 8; }));
  RELIGHT_CHECK(join(deltas) == parse(plan, reply));
  for (const ReplyPiece& delta : deltas) {
    RELIGHT_CHECK(!delta.text.empty() && to_valid_utf8(delta.text) == delta.text);
  }
  return 0;
}
