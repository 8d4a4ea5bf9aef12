#include "front/text/grammars/replies.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "front/text/grammars/lark.h"
#include "front/text/grammars/markers.h"
#include "front/text/grammars/schema/notation.h"
#include "front/text/json_fields.h"
#include "front/text/parsers/markup.h"

namespace relight::text {
namespace {

// Whether its "properties" are all the members that a schema could ask for.
bool declares_every_member(const json::object& schema) {
  constexpr std::array kOtherSources = {"additionalProperties",
                                        "patternProperties",
                                        "minProperties",
                                        "$ref",
                                        "allOf",
                                        "anyOf",
                                        "oneOf",
                                        "const",
                                        "enum"};
  const json::object* properties = field(schema, "properties").if_object();
  return properties != nullptr &&
         std::ranges::none_of(kOtherSources, [&](auto key) { return schema.contains(key); }) &&
         std::ranges::all_of(
             array_or_empty(field(schema, "required")),
             [&](const json::value& key) { return properties->contains(string_or_empty(key)); });
}

// Arguments are an object, and a strict function takes none that it did not declare.
Result<json::object> arguments_schema(const Tool& tool) {
  if (!tool.strict) return json::object{{"type", "object"}};
  json::object schema;
  if (tool.parameters.is_object()) schema = tool.parameters.get_object();
  if (schema.empty()) schema["properties"].emplace_object();
  const json::value& type = schema.emplace("type", "object").first->value();
  if (type != "object" && std::ranges::count(array_or_empty(type), json::value("object")) == 0) {
    return invalid_request("tools", "In 'tools', the parameters of '{}' must be of type object.",
                           tool.name);
  }
  schema["type"] = "object";
  if (declares_every_member(schema)) schema["additionalProperties"] = false;
  return schema;
}

Markers markers_for(const ReplyPlan& plan, const Tokenizer& tokenizer) {
  json::object ids;
  for (const auto marker : markers_of(plan.calls, plan.reasoning ? &*plan.reasoning : nullptr)) {
    const std::optional<Token> token = tokenizer.find(marker);
    if (token && tokenizer.is_special(*token)) ids[marker] = *token;
  }
  return Markers(std::move(ids));
}

// llguidance's lexer never goes back. So where a JSON answer may begin as a call does, the call is
// cut into the same lexemes as the answer.
std::string as_json_lexemes(std::string_view text) {
  std::string atoms;
  while (!text.empty()) {
    size_t size = 1;
    if (text[0] == '"') {
      while (text[size] != '"') size += text[size] == '\\' ? 2 : 1;
      ++size;
    }
    atoms += lark_literal(text.substr(0, size)) + (text[0] == ' ' ? "? " : " ");
    text.remove_prefix(size);
  }
  return atoms;
}

std::string any_of(const std::vector<std::string>& options) {
  return fmt::format("({})", fmt::join(options, "\n  | "));
}

// Each method gives an expression for a rule.
class ReplyWriter {
 public:
  ReplyWriter(const ReplyPlan& plan, const ReplyRules& rules, const Tokenizer& tokenizer)
      : plan_(plan), rules_(rules), markers_(markers_for(plan, tokenizer)) {}

  Result<std::string> write() && {
    const std::string start = TRY(plan_.messages() != nullptr ? messages() : plain_reply());
    return fmt::format("start: {}\n{}", start, definitions_);
  }

 private:
  bool has_free_text() const { return plan_.guidance == Guidance::kTextThenCalls; }
  bool must_call() const { return !has_free_text() && rules_.answer == nullptr; }

  Result<std::string> plain_reply() {
    const std::string text = has_free_text() ? free_text() : "";
    std::vector<std::string> options;
    for (const Spelling& spelling : plan_.calls->spellings) {
      if (spelling.is_rare && must_call()) continue;
      const std::string first = TRY(first_call(spelling, text));
      options.push_back(first + " " + TRY(after_first_call(spelling)));
    }
    if (has_free_text()) options.push_back(text);
    if (rules_.answer != nullptr) options.push_back(TRY(answer()));
    // Templates put line breaks after the reasoning.
    const bool may_break = plan_.reasoning && !has_free_text() && !rules_.disable_any_whitespace &&
                           plan_.calls != &bare_arguments_format();
    return (may_break ? "/\\n{1,2}/? " : "") + any_of(options);
  }

  // Text in which the parser finds no call.
  std::string free_text() {
    std::vector<std::string_view> triggers;
    std::string unmarked;
    for (const Spelling& spelling : plan_.calls->spellings) {
      if (spelling.unmarked.empty()) {
        triggers.push_back(trigger_of(spelling));
      } else {
        unmarked += fmt::format(R"( & ~(/\s*{}/ {}))", spelling.unmarked, kAnyBytes);
      }
    }
    return terminal(lark_without(triggers) + unmarked);
  }

  // Up to the end of its arguments.
  Result<std::string> first_call(const Spelling& spelling, const std::string& text) {
    if (!spelling.unmarked.empty() && !must_call()) return unmarked_call(spelling);
    const std::string opening = fmt::format("{}{}", spelling.open, before_name(spelling));
    const std::string named = TRY(named_call(spelling));
    if (!has_free_text()) return markers_.atoms(opening) + " " + named;
    const std::string_view trigger = trigger_of(spelling);
    const Markers::Ending ending = markers_.ending(trigger);
    return fmt::format("{} {} {} {}", terminal(text + " " + ending.lead), ending.rest,
                       markers_.atoms(opening.substr(trigger.size())), named);
  }

  // Until its name has come, it could be text or an answer.
  Result<std::string> unmarked_call(const Spelling& spelling) {
    std::vector<std::string> options;
    for (const Tool& tool : plan_.tools) {
      std::string head(spelling.open);
      for (const auto& [kind, text] : parts_of(head_of(spelling))) {
        head += kind == MarkupPart::Kind::kName ? name_in(spelling, tool) : std::string(text);
      }
      const bool is_json = std::holds_alternative<JsonCall>(spelling.notation);
      const std::string atoms = has_free_text() ? terminal(R"(/\s{0,4}/ )" + lark_literal(head))
                                : is_json       ? as_json_lexemes(head)
                                                : lark_literal(head);
      options.push_back(atoms + " " + TRY(arguments(spelling, tool)));
    }
    return rule(any_of(options));
  }

  Result<std::string> after_first_call(const Spelling& spelling) {
    const std::string tail = markers_.atoms(tail_of(spelling));
    std::string rest = tail;
    if (rules_.parallel) {
      const std::string next = fmt::format("{}{}", spelling.separator, before_name(spelling));
      const std::string named = TRY(named_call(spelling));
      rest += fmt::format(" ({} {} {})*", markers_.atoms(next), named, tail);
    }
    // A model that ends its last line must not be made to call again.
    return rest + " " + markers_.atoms(spelling.close) +
           (spelling.separator == "\n" ? R"( "\n"?)" : "");
  }

  // From any tool's name to the end of its arguments.
  Result<std::string> named_call(const Spelling& spelling) {
    const std::string_view head = head_of(spelling).substr(before_name(spelling).size());
    const std::string_view id =
        plan_.calls->ids == CallIds::kNumbered ? "/[0-9]{1,6}/" : "/[A-Za-z0-9]{9}/";
    std::vector<std::string> options;
    for (const Tool& tool : plan_.tools) {
      const std::string atoms = markers_.atoms(head, name_in(spelling, tool), id);
      options.push_back(atoms + " " + TRY(arguments(spelling, tool)));
    }
    return rule(any_of(options));
  }

  Result<std::string> messages() {
    const MessageFormat& format = *plan_.messages();
    std::vector<std::string> options;
    if (plan_.calls != nullptr) {
      const std::string call = TRY(call_message(format));
      const std::string more = fmt::format(" ({} {})*", markers_.atoms(format.next), call);
      options.push_back(call + (rules_.parallel ? more : ""));
    }
    if (!must_call()) {
      const std::string body = has_free_text() ? std::string(kAnyText) : TRY(answer());
      options.push_back(header(format.answers, format, "") + " " + body);
    }
    if (!has_free_text()) return any_of(options);
    const Markers::Ending ending = markers_.ending(format.next);
    return fmt::format("({} {} {})? {}", header({&format.aside, 1}, format, ""),
                       terminal(lark_without({&ending.guard, 1}) + " " + ending.lead), ending.rest,
                       any_of(options));
  }

  Result<std::string> call_message(const MessageFormat& format) {
    const Spelling& spelling = plan_.calls->spellings[0];
    const std::string head = fmt::format("{}{}", spelling.open, head_of(spelling));
    std::vector<std::string> options;
    for (const Tool& tool : plan_.tools) {
      const std::string values = TRY(arguments(spelling, tool));
      options.push_back(fmt::format("{} {} {}", header(format.calls, format, tool.name),
                                    markers_.atoms(head, tool.name), values));
    }
    return rule(any_of(options) + " " +
                markers_.atoms(fmt::format("{}{}", tail_of(spelling), spelling.close)));
  }

  std::string header(std::span<const std::string_view> headers, const MessageFormat& format,
                     std::string_view name) const {
    std::vector<std::string> options;
    for (const std::string_view each : headers) options.push_back(markers_.atoms(each, name));
    return any_of(options) + " " + markers_.atoms(format.body);
  }

  // Each schema is compiled apart, so that its references and definitions stay its own.
  Result<std::string> arguments(const Spelling& spelling, const Tool& tool) {
    json::object schema = TRY(arguments_schema(tool));
    if (auto options = schema::options_for(spelling.notation, markers_)) {
      schema["x-guidance"] = *std::move(options);
    }
    const std::string_view whitespace = rules_.disable_any_whitespace ? "" : kJsonWhitespace;
    return rule(TRY(lark_schema(std::move(schema), whitespace)));
  }

  Result<std::string> answer() {
    Constraint constraint = *rules_.answer;
    constraint.disable_any_whitespace |= rules_.disable_any_whitespace;
    const Result<std::string> lark = to_lark(constraint);
    if (lark) return rule("%lark {\n" + *lark + "\n}");
    return invalid_request(constraint.param, "'{}' cannot be enforced: {}.", constraint.param,
                           lark.error().message);
  }

  static std::string_view before_name(const Spelling& spelling) {
    return spelling.call.substr(0, spelling.call.find('$'));
  }

  static std::string name_in(const Spelling& spelling, const Tool& tool) {
    if (!std::holds_alternative<JsonCall>(spelling.notation)) return tool.name;
    const std::string quoted = to_json(json::string(tool.name));
    return quoted.substr(1, quoted.size() - 2);
  }

  std::string rule(const std::string& body) { return define("part", body); }
  std::string terminal(const std::string& body) { return define("TEXT", body); }

  // Equal bodies get the same name.
  std::string define(std::string_view stem, const std::string& body) {
    const auto [entry, is_new] = names_.try_emplace(body);
    if (is_new) {
      entry->second = fmt::format("{}_{}", stem, names_.size());
      definitions_ += fmt::format("{}: {}\n", entry->second, body);
    }
    return entry->second;
  }

  const ReplyPlan& plan_;
  const ReplyRules& rules_;
  Markers markers_;
  std::map<std::string, std::string> names_;
  std::string definitions_;
};

}  // namespace

Result<Constraint> reply_constraint(const ReplyPlan& plan, const ReplyRules& rules,
                                    const Tokenizer& tokenizer) {
  std::string lark = TRY(ReplyWriter(plan, rules, tokenizer).write());
  const bool has_schemas = plan.calls != nullptr && std::ranges::any_of(plan.tools, &Tool::strict);
  std::string param = rules.answer != nullptr && !has_schemas ? rules.answer->param : "tools";
  return Constraint{
      .kind = Constraint::Kind::kComposed, .source = std::move(lark), .param = std::move(param)};
}

}  // namespace relight::text
