// The constraints behind tool_choice "required" and a named tool_choice.

#include <algorithm>
#include <array>

#include "front/text/grammars/lark.h"
#include "front/text/json_fields.h"
#include "front/text/reply_parser.h"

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

// Arguments are an object, and a function takes none that it did not declare.
Result<json::object> arguments_schema(const Tool& tool) {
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

}  // namespace

// Each schema is compiled apart, so that its references and definitions stay its own.
Result<Constraint> required_calls_constraint(const std::vector<Tool>& tools, bool parallel) {
  std::string lark = parallel ? R"(start: "[" call (", " call)* "]")" : R"(start: "[" call "]")";
  lark += "\ncall: ";
  for (const Tool& tool : tools) {
    if (&tool != tools.data()) lark += "\n  | ";
    lark += lark_literal(
        fmt::format(R"({{"name": {}, "arguments": )", to_json(json::string(tool.name))));
    lark += " " + TRY(lark_schema(TRY(arguments_schema(tool)), kJsonWhitespace)) + R"( "}")";
  }
  return Constraint{
      .kind = Constraint::Kind::kGrammar, .source = std::move(lark), .param = "tools"};
}

Result<Constraint> named_call_constraint(const Tool& tool) {
  return Constraint{.source = to_json(TRY(arguments_schema(tool))), .param = "tools"};
}

}  // namespace relight::text
