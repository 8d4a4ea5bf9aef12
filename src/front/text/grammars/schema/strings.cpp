#include "front/text/grammars/schema/strings.h"

#include <fmt/format.h>

#include <algorithm>

#include "front/text/bridge/bridge.h"
#include "front/text/grammars/lark.h"

namespace relight::text::schema {
namespace {

constexpr std::string_view kCharacter =
    R"(([^"\\\x00-\x1F]|\\(["\\bfnrt]|u00(0[0-7bef]|1[0-9a-f]))))";

std::string escaped(std::string_view text) {
  constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
  std::string body;
  for (const char c : text) {
    if (const size_t at = kShort.find(c); at != kShort.npos) {
      body += {'\\', R"("\bfnrt)"[at]};
    } else if (static_cast<unsigned char>(c) < 0x20) {
      body += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      body += c;
    }
  }
  return body;
}

std::string in_quotes(std::string_view body) { return fmt::format(R"("\"" ({}) "\"")", body); }

}  // namespace

std::string StringSpeller::literal(std::string_view text) {
  return lark_literal('"' + escaped(text) + '"');
}

Result<std::optional<std::string>> StringSpeller::spell(const Shape& shape) {
  const auto& [only, excluded, patterns] = shape.strings;
  std::vector<std::string> literals;
  if (only) {
    for (const std::string_view text : *only) {
      if (TRY(fits(text, shape))) literals.push_back(literal(text));
    }
    if (literals.empty()) return std::nullopt;
    return fmt::format("{}", fmt::join(literals, " | "));
  }
  std::string body =
      fmt::format("/{}{{{},{}}}/", kCharacter, shape.min_size,
                  shape.max_size == kUnlimited ? "" : std::to_string(shape.max_size));
  for (const auto& [source, negated] : patterns) {
    body += fmt::format(" & {}({})", negated ? "~" : "", TRY(terminal_of(source)));
  }
  for (const std::string_view text : excluded) literals.push_back(lark_literal(escaped(text)));
  if (!literals.empty()) body += fmt::format(" & ~({})", fmt::join(literals, " | "));
  if ((!patterns.empty() || shape.max_size == 0) && !TRY(can_match(body))) return std::nullopt;
  return in_quotes(body);
}

Result<bool> StringSpeller::fits(std::string_view text, const Shape& shape) {
  const auto& [only, excluded, patterns] = shape.strings;
  const size_t length = std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
  if (length < shape.min_size || length > shape.max_size) return false;
  if (std::ranges::count(excluded, text) > 0) return false;
  for (const auto& [source, negated] : patterns) {
    if (TRY(matches(text, source)) == negated) return false;
  }
  return true;
}

Result<bool> StringSpeller::matches(std::string_view text, std::string_view pattern) {
  return can_match(
      fmt::format("{} & ({})", lark_literal(escaped(text)), TRY(terminal_of(pattern))));
}

Result<std::string> StringSpeller::terminal_of(std::string_view pattern) {
  std::string& terminal = terminals_[pattern];
  std::string reason;
  if (terminal.empty() &&
      !bridge::relight_pattern_to_terminal(bridge::text(pattern), bridge::Subject::kJsonString,
                                           bridge::into(terminal), bridge::into(reason))) {
    return invalid_request("", "{}", reason);
  }
  return terminal;
}

Result<bool> StringSpeller::can_match(const std::string& body) {
  const auto [entry, is_new] = can_match_.try_emplace(body);
  std::string reason;
  if (is_new && !bridge::relight_terminal_can_match(bridge::text(in_quotes(body)), &entry->second,
                                                    bridge::into(reason))) {
    return invalid_request("", "{}", reason);
  }
  return entry->second;
}

}  // namespace relight::text::schema
