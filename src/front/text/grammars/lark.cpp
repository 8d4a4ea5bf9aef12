#include "front/text/grammars/lark.h"

#include "front/text/bridge/bridge.h"
#include "front/text/grammars/gbnf.h"
#include "front/text/grammars/structural_tag.h"

namespace relight::text {
namespace {

Result<json::value> parse_document(std::string_view source) {
  Result<json::value> document = parse_json(source);
  if (!document) return invalid_request("", "{}", document.error().message);
  return document;
}

// One terminal, so that the lexer does not commit to a choice that begins another.
std::string choice_grammar(const std::vector<std::string>& choices) {
  std::string lark = "start: CHOICE\nCHOICE: ";
  for (const std::string& choice : choices) {
    if (&choice != choices.data()) lark += " | ";
    lark += lark_literal(choice);
  }
  return lark;
}

}  // namespace

Result<std::string> to_lark(const Constraint& constraint) {
  const std::string& source = constraint.source;
  switch (constraint.kind) {
    case Constraint::Kind::kJsonSchema:
      return "start: " + TRY(lark_schema(TRY(parse_document(source)), json_whitespace(constraint)));
    case Constraint::Kind::kRegex:
      return "start: " + TRY(lark_regex(source));
    case Constraint::Kind::kChoice:
      if (constraint.choices.empty()) return invalid_request("", "it offers no choice");
      return choice_grammar(constraint.choices);
    case Constraint::Kind::kStructuralTag:
      return structural_tag_to_lark(TRY(parse_document(source)), json_whitespace(constraint));
    case Constraint::Kind::kComposed:
      return source;
    case Constraint::Kind::kGrammar:
      break;
  }
  std::string_view grammar = source;
  if (grammar.starts_with("\xEF\xBB\xBF")) grammar.remove_prefix(3);
  if (is_gbnf(grammar)) return gbnf_to_lark(grammar);
  return std::string(grammar);
}

std::string_view json_whitespace(const Constraint& constraint) {
  if (constraint.disable_any_whitespace) return "";
  return constraint.whitespace_pattern ? *constraint.whitespace_pattern : kJsonWhitespace;
}

// Lark's strings are JSON's, but for DEL, which must be escaped.
std::string lark_literal(std::string_view text) {
  std::string quoted;
  append_json_string(quoted, text);
  std::string literal;
  for (const char c : quoted) literal += c == '\x7F' ? "\\u007f" : std::string_view(&c, 1);
  return literal;
}

Result<std::string> lark_regex(std::string_view pattern) {
  if (pattern.empty()) return lark_literal("");
  const size_t backslashes = pattern.size() - (pattern.find_last_not_of('\\') + 1);
  if (backslashes % 2 == 1) return invalid_request("", "the pattern ends in a backslash");
  std::string atom = "/";
  bridge::relight_regex_for_lark(bridge::text(pattern), bridge::into(atom));
  return atom + "/";
}

Result<std::string> lark_schema(json::value schema, std::string_view whitespace) {
  if (schema == json::value(true)) schema.emplace_object();
  if (!schema.is_object()) return invalid_request("", "a schema must be an object");
  json::value& options = schema.get_object()["x-guidance"];
  if (!options.is_object()) options.emplace_object();
  if (!options.get_object().contains("whitespace_flexible")) {
    options.get_object()["whitespace_flexible"] = false;
    if (!whitespace.empty()) options.get_object().emplace("whitespace_pattern", whitespace);
  }
  return "%json " + to_json(schema);
}

}  // namespace relight::text
