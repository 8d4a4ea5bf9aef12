#include "front/text/grammars/schema/strings.h"

#include <fmt/format.h>

#include <algorithm>

#include "front/text/grammars/lark.h"
#include "front/text/grammars/markers.h"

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

// At each step llguidance searches an intersection for a way to finish it, and gives up if that is
// far. So the characters of a long least length stand outside it, and hold no start of a marker.
std::string bare_text(const Shape& shape, std::span<const std::string_view> without) {
  constexpr size_t kLongestSearch = 1000;
  if (shape.min_size == 0 && shape.max_size == kUnlimited) return lark_without(without);
  if (shape.min_size <= kLongestSearch) {
    return lark_without(without) + " & " + StringSpeller::repeat("(?s:.)", shape);
  }
  std::vector<std::string_view> markers;
  std::string starts;
  for (const std::string_view part : without) {
    markers.push_back(part.substr(part.size() > 1 && part[0] == '\n' ? 1 : 0));
    starts += fmt::format("\\x{:02x}", static_cast<int>(markers.back()[0]));
  }
  const Shape rest{.max_size =
                       shape.max_size - (shape.max_size == kUnlimited ? 0 : shape.min_size)};
  return fmt::format("(/[^{}]{{{}}}/ ({}))", starts, shape.min_size, bare_text(rest, markers));
}

}  // namespace

std::string StringSpeller::literal(std::string_view text) {
  return lark_literal('"' + escaped(text) + '"');
}

std::string StringSpeller::repeat(std::string_view character, const Shape& shape) {
  return fmt::format("/{}{{{},{}}}/", character, shape.min_size,
                     shape.max_size == kUnlimited ? "" : std::to_string(shape.max_size));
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
  std::string body = repeat(kCharacter, shape);
  for (const auto& [source, negated] : patterns) {
    body += fmt::format(" & {}({})", negated ? "~" : "", TRY(terminal_of(source)));
  }
  for (const std::string_view text : excluded) literals.push_back(lark_literal(escaped(text)));
  if (!literals.empty()) body += fmt::format(" & ~({})", fmt::join(literals, " | "));
  if ((!patterns.empty() || shape.max_size == 0) && !TRY(can_match(body))) return std::nullopt;
  return in_quotes(body);
}

Result<std::optional<std::string>> StringSpeller::spell_bare(
    const Shape& shape, std::span<const std::string_view> without) {
  const auto& [only, excluded, patterns] = shape.strings;
  std::vector<std::string> literals;
  if (only) {
    for (const std::string_view text : *only) {
      const auto is_in_text = [&](std::string_view part) { return text.find(part) != text.npos; };
      if (std::ranges::none_of(without, is_in_text) && TRY(fits(text, shape))) {
        literals.push_back(lark_literal(text));
      }
    }
    if (literals.empty()) return std::nullopt;
    return fmt::format("({})", fmt::join(literals, " | "));
  }
  std::string body = bare_text(shape, without);
  for (const auto& [source, negated] : patterns) {
    const std::string pattern = TRY(terminal_of(source, bridge::Subject::kBareString));
    body += fmt::format(" & {}({})", negated ? "~" : "", pattern);
  }
  for (const std::string_view text : excluded) literals.push_back(lark_literal(text));
  if (!literals.empty()) body += fmt::format(" & ~({})", fmt::join(literals, " | "));
  if ((!patterns.empty() || shape.max_size == 0) && !TRY(can_match(body))) return std::nullopt;
  return fmt::format("({})", body);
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

Result<std::string> StringSpeller::terminal_of(std::string_view pattern, bridge::Subject subject) {
  std::string& terminal = terminals_[{pattern, subject}];
  std::string reason;
  if (terminal.empty() &&
      !bridge::relight_pattern_to_terminal(bridge::text(pattern), subject, bridge::into(terminal),
                                           bridge::into(reason))) {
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
