#pragma once

// Takes the strings of formats.h apart, in the same way for readers and for grammars.

#include <cstdint>
#include <string_view>
#include <vector>

#include "front/text/parsers/formats.h"

namespace relight::text {

struct MarkupPart {
  enum class Kind : uint8_t { kText, kName, kId, kArguments };

  Kind kind = Kind::kText;
  std::string_view text;
};

std::vector<MarkupPart> parts_of(std::string_view markup);

// What a spelling's `call` has before its arguments, and after them.
std::string_view head_of(const Spelling& spelling);
std::string_view tail_of(const Spelling& spelling);

// The words of `markup` that could be tokens of their own, such as <|end|> and [ARGS].
std::vector<std::string_view> markers_in(std::string_view markup);

// All those that a reply in these formats may hold, each once. Either may be null.
std::vector<std::string_view> markers_of(const ToolFormat* calls, const ReasoningFormat* reasoning);

// The text whose presence shows that calls begin. A spelling that is unmarked has none.
std::string_view trigger_of(const Spelling& spelling);

// The words that may follow a call's arguments. A reader drops them in any order.
std::vector<std::string_view> closers_of(const ToolFormat& format);

}  // namespace relight::text
