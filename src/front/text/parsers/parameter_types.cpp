#include "front/text/parsers/parameter_types.h"

#include <optional>

#include "front/text/json_fields.h"
#include "front/text/parsers/python_literal.h"

namespace relight::text {
namespace {

// References may form cycles, or double at every step.
constexpr int kSchemasPerParameter = 64;

constexpr uint32_t bit(json::kind kind) { return 1U << static_cast<int>(kind); }

uint32_t kinds_named(std::string_view type) {
  constexpr uint32_t kIntegers = bit(json::kind::int64) | bit(json::kind::uint64);
  if (type == "null") return bit(json::kind::null);
  if (type == "boolean" || type == "bool") return bit(json::kind::bool_);
  if (type == "integer" || type == "int") return kIntegers;
  if (type == "number" || type == "float") return kIntegers | bit(json::kind::double_);
  if (type == "array" || type == "list") return bit(json::kind::array);
  if (type == "object" || type == "dict") return bit(json::kind::object);
  return 0;
}

uint32_t kinds_of(const json::value& schema, const json::value& root, int& budget) {
  if (--budget < 0) return 0;
  const json::value& type = field(schema, "type");
  uint32_t kinds = kinds_named(string_or_empty(type));
  for (const json::value& name : array_or_empty(type)) kinds |= kinds_named(string_or_empty(name));
  for (const json::value& value : array_or_empty(field(schema, "enum"))) kinds |= bit(value.kind());
  if (const json::value& value = field(schema, "const"); !value.is_null())
    kinds |= bit(value.kind());
  if (field(schema, "properties").is_object()) kinds |= bit(json::kind::object);
  for (const std::string_view combination : {"anyOf", "oneOf", "allOf"}) {
    for (const json::value& option : array_or_empty(field(schema, combination))) {
      kinds |= kinds_of(option, root, budget);
    }
  }
  const std::string_view reference = string_or_empty(field(schema, "$ref"));
  if (reference.starts_with('#')) {
    json::error_code ignored;
    const json::value* target = root.find_pointer(reference.substr(1), ignored);
    if (target != nullptr) kinds |= kinds_of(*target, root, budget);
  }
  return kinds & ~bit(json::kind::string);
}

}  // namespace

json::value ParameterType::read(std::string_view text) const {
  Result<json::value> as_json = parse_json(text);
  const std::optional<json::value> value =
      as_json ? std::optional(std::move(*as_json)) : parse_python_literal(text);
  return value && (kinds & bit(value->kind())) != 0 ? *value : json::value(text);
}

ParameterTypes::ParameterTypes(const std::vector<Tool>& tools) {
  for (const Tool& tool : tools) {
    const json::object* properties = field(tool.parameters, "properties").if_object();
    if (properties == nullptr) continue;
    for (const auto& [name, schema] : *properties) {
      int budget = kSchemasPerParameter;
      const uint32_t kinds = kinds_of(schema, tool.parameters, budget);
      if (kinds != 0) tools_[tool.name][name] = {kinds};
    }
  }
}

ParameterType ParameterTypes::find(const std::string& tool, const std::string& parameter) const {
  const auto parameters = tools_.find(tool);
  if (parameters == tools_.end()) return {};
  const auto found = parameters->second.find(parameter);
  return found == parameters->second.end() ? ParameterType() : found->second;
}

}  // namespace relight::text
