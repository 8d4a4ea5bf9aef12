#include "front/text/grammars/lower.h"

#include <algorithm>

#include "front/text/bridge/bridge.h"
#include "front/text/grammars/schema/writer.h"

namespace relight::text {
namespace {

constexpr std::string_view kSchemaDirective = "%json";

// Of a string or a pattern, which ends at the character that it begins with.
size_t delimited_length(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != text[0]) at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

// Up to the end of its first JSON object.
size_t braced_length(std::string_view text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') at += delimited_length(text.substr(at)) - 1;
    if (text[at] == '{') ++depth;
    if (text[at] == '}' && --depth == 0) return at + 1;
  }
  return text.size();
}

// The length of the next piece of a grammar, as llguidance's lexer cuts it.
size_t piece_length(std::string_view text) {
  const auto until = [&](size_t at) { return std::min(at, text.size()); };
  if (text[0] == '#' || text.starts_with("//")) return until(text.find('\n'));
  if (text[0] == '"') return delimited_length(text);
  if (text[0] == '/') return until(text.find_first_not_of("imsux", delimited_length(text)));
  if (text[0] == '<') return until(text.find_first_of("<> \t\r\n", 1));
  return text.starts_with(kSchemaDirective) ? braced_length(text) : 1;
}

Result<std::string> lower_pattern(std::string_view literal) {
  const size_t end = literal.rfind('/');
  const std::string_view flags = literal.substr(end + 1);
  const std::string pattern = fmt::format("(?{}:{})", flags, literal.substr(1, end - 1));
  std::string terminal;
  std::string reason;
  if (!bridge::relight_pattern_to_terminal(bridge::text(pattern), bridge::Subject::kText,
                                           bridge::into(terminal), bridge::into(reason))) {
    return invalid_request("", "{}", reason);
  }
  // A rule may hold a terminal's operators only under a complement.
  return fmt::format("(~(~({})))", terminal);
}

bool looks_ahead(std::string_view piece) {
  const bool is_pattern = piece.starts_with('/') && !piece.starts_with("//");
  return is_pattern && (piece.find("(?=") != piece.npos || piece.find("(?!") != piece.npos);
}

}  // namespace

Result<std::string> lower_lark(std::string_view lark) {
  std::string lowered;
  while (!lark.empty()) {
    const std::string_view piece = lark.substr(0, piece_length(lark));
    lark.remove_prefix(piece.size());
    if (piece.starts_with(kSchemaDirective)) {
      const Result<json::value> document = parse_json(piece.substr(kSchemaDirective.size()));
      if (!document) return invalid_request("", "{}", document.error().message);
      lowered += "%lark {\n" + TRY(schema::write_grammar(*document)) + "}";
    } else if (looks_ahead(piece)) {
      lowered += TRY(lower_pattern(piece));
    } else {
      lowered += piece;
    }
  }
  return lowered;
}

}  // namespace relight::text
