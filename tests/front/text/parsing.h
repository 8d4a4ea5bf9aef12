#pragma once

// What the tests and the fuzzer of reply parsers share.

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/reply_format.h"
#include "front/text/reply_parser.h"

namespace relight::text {

inline const std::vector<Tool>& sample_tools() {
  static const std::vector<Tool> tools = {{"f", *parse_json(R"({
      "properties": {
        "s": {"type": "string"}, "i": {"type": "integer"}, "x": {"type": "number"},
        "b": {"type": "boolean"}, "list": {"type": "array"}, "loop": {"$ref": "#/properties/loop"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "point": {"$ref": "#/$defs/Point"}, "level": {"enum": [1, 2, "high", "3"]}},
      "$defs": {"Point": {"type": "object"}}})")},
                                          {"g", nullptr}};
  return tools;
}

// Either name may be empty.
inline ReplyPlan plan_of(std::string_view calls, std::string_view reasoning = "") {
  ReplyPlan plan{.calls = calls.empty() ? nullptr : *find_tool_format(calls),
                 .tools = sample_tools()};
  if (!reasoning.empty()) plan.reasoning = **find_reasoning_format(reasoning);
  return plan;
}

// A plan for this format's calls, with the reasoning that its messages need.
inline ReplyPlan plan_of(const ToolFormat& format) {
  ReplyPlan plan{.calls = &format, .tools = sample_tools()};
  for (const ReasoningFormat& reasoning : reasoning_formats()) {
    if (format.messages != nullptr && reasoning.messages == format.messages) {
      plan.reasoning = reasoning;
    }
  }
  return plan;
}

// The deltas that a client would get.
inline ReplyPieces stream(const ReplyPlan& plan, std::span<const std::string_view> parts) {
  const std::unique_ptr<ReplyParser> parser = make_reply_parser(plan);
  ReplyPieces deltas;
  for (size_t i = 0; i <= parts.size(); ++i) {
    ReplyPieces delta;
    i < parts.size() ? parser->feed(parts[i], delta) : parser->finish(delta);
    deltas.insert(deltas.end(), delta.begin(), delta.end());
  }
  return deltas;
}

inline ReplyPieces join(const ReplyPieces& deltas) {
  ReplyPieces joined;
  for (const ReplyPiece& delta : deltas) {
    if (joined.empty() || joined.back().kind != delta.kind ||
        delta.kind == ReplyPiece::Kind::kCallName) {
      joined.push_back({.kind = delta.kind});
    }
    joined.back().text += delta.text;
  }
  return joined;
}

inline ReplyPieces parse(const ReplyPlan& plan, std::string_view reply) {
  return join(stream(plan, {&reply, 1}));
}

// Into parts of about `next_size()` bytes, between characters.
std::vector<std::string_view> split(std::string_view text, auto next_size) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    size_t size = next_size();
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    parts.push_back(text.substr(0, size));
    text.remove_prefix(parts.back().size());
  }
  return parts;
}

}  // namespace relight::text
