#pragma once

// What the tests and the fuzzer of reply parsers share.

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/reply_parser.h"

namespace relight::text {

inline constexpr std::array<std::string_view, 7> kCallFormats = {
    "hermes", "granite", "llama3_json", "mistral", "pythonic", "qwen3_coder", "required"};

inline const std::vector<Tool>& sample_tools() {
  static const std::vector<Tool> tools = {{"f", *parse_json(R"({
      "properties": {
        "s": {"type": "string"}, "i": {"type": "integer"}, "x": {"type": "number"},
        "b": {"type": "boolean"}, "list": {"type": "array"}, "loop": {"$ref": "#/properties/loop"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "point": {"$ref": "#/$defs/Point"}, "level": {"enum": [1, 2, "high"]}},
      "$defs": {"Point": {"type": "object"}}})")},
                                          {"g", nullptr}};
  return tools;
}

// `reasoning` may be empty.
inline std::unique_ptr<ReplyParser> make_parser(std::string_view calls,
                                                std::string_view reasoning) {
  std::unique_ptr<ReplyParser> parser =
      calls == "required" ? make_required_calls_parser()
                          : (*find_tool_format(calls))->make_parser(sample_tools());
  if (reasoning.empty()) return parser;
  return make_reasoning_parser(**find_reasoning_format(reasoning), std::move(parser));
}

// The deltas that a client would get.
inline ReplyPieces stream(ReplyParser& parser, std::span<const std::string_view> parts) {
  ReplyPieces deltas;
  for (size_t i = 0; i <= parts.size(); ++i) {
    ReplyPieces delta;
    i < parts.size() ? parser.feed(parts[i], delta) : parser.finish(delta);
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
