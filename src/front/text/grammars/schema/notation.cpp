#include "front/text/grammars/schema/notation.h"

#include <fmt/format.h>

#include <algorithm>

#include "front/text/grammars/lark.h"
#include "front/text/json_fields.h"

namespace relight::text::schema {
namespace {

constexpr std::string_view kPythonCharacter = R"(([^'\\\x00-\x1F]|\\['"\\nrt]))";
constexpr std::string_view kNotInPythonString[] = {"'", "\\", "\n", "\r"};
constexpr std::string_view kNotInBareKey[] = {",", ":", "=", "(",  ")",  "{",  "}", "[",
                                              "]", "<", "'", "\"", "\n", "\r", "\t"};

bool holds_any(std::string_view text, std::span<const std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

json::object object_or_empty(const json::value& value) {
  return value.is_object() ? value.get_object() : json::object();
}

}  // namespace

std::optional<json::object> options_for(const Notation& notation, const Markers& markers) {
  // Blanks that may stand anywhere would find their way into bare text, so there are none.
  json::object options{
      {"whitespace_flexible", false}, {"item_separator", ", ?"}, {"key_separator", ": ?"}};
  options["special_tokens"] = markers.special_tokens();
  if (const auto* tagged = std::get_if<TaggedArguments>(&notation)) {
    options["before_key"] = tagged->before_key;
    options["before_value"] = tagged->before_value;
    options["after_value"] = tagged->after_value;
  } else if (const auto* literal = std::get_if<LiteralArguments>(&notation)) {
    options["brackets"] = literal->brackets;
    options["assign"] = literal->assign;
    options["quote"] = literal->quote;
    options["sorts_keys"] = literal->sorts_keys;
    if (!literal->quote.empty()) options["item_separator"] = ",";
  } else {
    return std::nullopt;
  }
  return options;
}

NotationSpeller::NotationSpeller(const json::value& options, StringSpeller& strings, Rules& rules)
    : strings_(strings),
      rules_(rules),
      markers_(object_or_empty(field(options, "special_tokens"))),
      before_value_(string_or_empty(field(options, "before_value"))),
      after_value_(string_or_empty(field(options, "after_value"))) {
  const std::string_view brackets = string_or_empty(field(options, "brackets"));
  if (!before_value_.empty() && !after_value_.empty()) {
    arguments_ = {.open = R"("")",
                  .comma = "",
                  .close = R"("")",
                  .before_key = markers_.atoms(string_or_empty(field(options, "before_key"))),
                  .after_key = markers_.atoms(before_value_),
                  .keys = Layout::KeyStyle::kTagged};
  } else if (brackets.size() == 2) {
    is_literal_ = true;
    quote_ = string_or_empty(field(options, "quote"));
    arguments_ = {.open = lark_literal(brackets.substr(0, 1)),
                  .close = lark_literal(brackets.substr(1)),
                  .after_key = lark_literal(string_or_empty(field(options, "assign"))),
                  .keys = Layout::KeyStyle::kBare,
                  .sorts_keys = bool_or(field(options, "sorts_keys"), false)};
    if (!quote_.empty()) objects_ = *arguments_;
  }
}

Result<NotationSpeller::Spellings> NotationSpeller::strings(const Shape& shape) {
  Spellings spellings;
  if (!quote_.empty()) {
    const Markers::Ending ending = markers_.ending(quote_);
    if (const auto body = TRY(strings_.spell_bare(shape, {&ending.guard, 1}))) {
      spellings.push_back(fmt::format("{} {} {}", markers_.atoms(quote_),
                                      rules_.terminal(*body + " " + ending.lead), ending.rest));
    }
    return spellings;
  }
  if (const auto quoted = TRY(strings_.spell(shape))) spellings.push_back(rules_.terminal(*quoted));
  if (!is_literal_) return spellings;
  // Escapes give a character several spellings, so only a string that may hold any has them.
  const auto& [only, excluded, patterns] = shape.strings;
  const std::optional<std::string> body = only || !excluded.empty() || !patterns.empty()
                                              ? TRY(strings_.spell_bare(shape, kNotInPythonString))
                                              : StringSpeller::repeat(kPythonCharacter, shape);
  if (body) spellings.push_back(rules_.terminal(fmt::format(R"("'" {} "'")", *body)));
  return spellings;
}

std::optional<std::string> NotationSpeller::constant(std::string_view text) const {
  if (!quote_.empty()) {
    if (holds_any(text, {&quote_, 1})) return std::nullopt;
    return fmt::format("{0} {1} {0}", markers_.atoms(quote_), lark_literal(text));
  }
  if (!is_literal_ || holds_any(text, kNotInPythonString)) return StringSpeller::literal(text);
  return fmt::format("({} | {})", StringSpeller::literal(text),
                     lark_literal(fmt::format("'{}'", text)));
}

std::optional<std::string> NotationSpeller::key(const Layout& layout, std::string_view name) const {
  const bool may_be_bare = layout.keys != Layout::KeyStyle::kQuoted && !name.empty() &&
                           name.front() != ' ' && name.back() != ' ' &&
                           !holds_any(name, not_in_key(layout));
  if (!may_be_bare && layout.keys == Layout::KeyStyle::kTagged) return std::nullopt;
  const std::optional<std::string> key = may_be_bare ? lark_literal(name) : constant(name);
  if (!key) return std::nullopt;
  return fmt::format("{} {} {}", layout.before_key, *key, layout.after_key);
}

Result<NotationSpeller::Spellings> NotationSpeller::other_keys(const Layout& layout,
                                                               const Shape& keys) {
  Spellings spellings;
  if (layout.keys == Layout::KeyStyle::kQuoted) {
    spellings = TRY(strings(keys));
  } else {
    Shape bare = keys;
    bare.strings.patterns.push_back({.source = "^[^ ](.*[^ ])?$"});
    if (const auto body = TRY(strings_.spell_bare(bare, not_in_key(layout)))) {
      spellings.push_back(rules_.terminal(*body));
    }
  }
  for (std::string& key : spellings) {
    key = fmt::format("{} {} {}", layout.before_key, key, layout.after_key);
  }
  return spellings;
}

Result<std::optional<std::string>> NotationSpeller::tagged_text(Shape shape,
                                                                const ParameterType& type) {
  auto& [only, excluded, patterns] = shape.strings;
  const auto exclude = [&](ParameterType::Kind kind, std::string_view pattern) {
    if (type.allows(kind)) shape.strings.patterns.push_back({.source = pattern, .negated = true});
  };
  exclude(ParameterType::kArray, R"(^\[)");
  exclude(ParameterType::kObject, R"(^\{)");
  if (only) {
    std::erase_if(*only, [&](std::string_view text) { return type.read(text).has_value(); });
  } else {
    exclude(ParameterType::kNull, "^(null|None)$");
    exclude(ParameterType::kBoolean, "^([tT]rue|[fF]alse)$");
    exclude(ParameterType::kInteger, "^-?(0|[1-9][0-9]*)$");
    exclude(ParameterType::kFraction, R"(^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$)");
  }
  const Markers::Ending ending = markers_.ending(after_value_);
  return strings_.spell_bare(shape, {&ending.guard, 1});
}

std::string NotationSpeller::tagged_scalar(const Spellings& expressions) {
  const Markers::Ending ending = markers_.ending(after_value_);
  const std::string value = fmt::format("({}) {}", fmt::join(expressions, " | "), ending.lead);
  return rules_.terminal(value) + " " + ending.rest;
}

std::vector<std::string_view> NotationSpeller::not_in_key(const Layout& layout) const {
  if (layout.keys == Layout::KeyStyle::kTagged) return {before_value_.substr(0, 1), "\n"};
  return {std::begin(kNotInBareKey), std::end(kNotInBareKey)};
}

}  // namespace relight::text::schema
