#include "front/text/parsers/parameter_types.h"

#include <algorithm>

#include "common/base/function_ref.h"
#include "front/text/json_fields.h"
#include "front/text/parsers/literals.h"
#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

// References may form cycles, or double at every step.
constexpr int kSchemasPerParameter = 256;

// Calls `visit` on `schema`, and on each schema that it refers to or combines.
void visit_parts(const json::value& schema, const json::value& root, int& budget,
                 FunctionRef<void(const json::value&)> visit) {
  if (--budget < 0) return;
  visit(schema);
  for (const std::string_view combination : {"anyOf", "oneOf", "allOf"}) {
    for (const json::value& option : array_or_empty(field(schema, combination))) {
      visit_parts(option, root, budget, visit);
    }
  }
  const std::string_view reference = string_or_empty(field(schema, "$ref"));
  if (!reference.starts_with('#')) return;
  boost::system::error_code ignored;
  if (const json::value* target = root.find_pointer(reference.substr(1), ignored)) {
    visit_parts(*target, root, budget, visit);
  }
}

unsigned kinds_named(std::string_view type) {
  using enum ParameterType::Kind;
  if (type == "string" || type == "str") return kString;
  if (type == "null") return kNull;
  if (type == "boolean" || type == "bool") return kBoolean;
  if (type == "integer" || type == "int") return kInteger;
  if (type == "number" || type == "float") return kInteger | kFraction;
  if (type == "array" || type == "list") return kArray;
  if (type == "object" || type == "dict") return kObject;
  return 0;
}

ParameterType::Kind kind_of(std::string_view json_text) {
  using enum ParameterType::Kind;
  if (json_text[0] == '{') return kObject;
  if (json_text[0] == '[') return kArray;
  if (json_text[0] == 'n') return kNull;
  if (json_text[0] == 't' || json_text[0] == 'f') return kBoolean;
  return json_text.find_first_of(".eE") == json_text.npos ? kInteger : kFraction;
}

std::optional<std::string> container_as_json(std::string_view text) {
  if (text.find_first_of("[{") == 0 && parse_json(text)) return std::string(text);
  return python_container_as_json(text);
}

}  // namespace

ParameterType::ParameterType(const json::value& parameters, std::string_view name) : kinds_(0) {
  std::vector<const json::value*> declared;
  std::vector<const json::value*> others;
  int budget = kSchemasPerParameter;
  visit_parts(parameters, parameters, budget, [&](const json::value& part) {
    const json::value& property = field(field(part, "properties"), name);
    if (!property.is_null()) declared.push_back(&property);
    others.push_back(&field(part, "additionalProperties"));
    if (const json::object* patterns = field(part, "patternProperties").if_object()) {
      for (const auto& pattern : *patterns) others.push_back(&pattern.value());
    }
  });
  is_declared_ = !declared.empty();
  budget = kSchemasPerParameter;
  for (const json::value* schema : is_declared_ ? declared : others) {
    visit_parts(*schema, parameters, budget, [&](const json::value& part) { add(part); });
  }
  if (kinds_ == 0) kinds_ = kString;
}

void ParameterType::add(const json::value& schema) {
  if (!schema.is_object()) return;
  const json::value& type = field(schema, "type");
  kinds_ |= kinds_named(string_or_empty(type));
  for (const json::value& name : array_or_empty(type)) kinds_ |= kinds_named(string_or_empty(name));
  for (const json::value& value : array_or_empty(field(schema, "enum"))) add_constant(value);
  if (const json::value* value = schema.get_object().if_contains("const")) add_constant(*value);
  if (type.is_null() && field(schema, "properties").is_object()) kinds_ |= kObject;
  if (type.is_null() && field(schema, "items").is_object()) kinds_ |= kArray;
}

void ParameterType::add_constant(const json::value& constant) {
  if (constant.is_string()) texts_.emplace_back(constant.get_string());
  kinds_ |= constant.is_string() ? kString : kind_of(to_json(constant));
}

std::optional<std::string> ParameterType::read(std::string_view text) const {
  if (is_only_text() || std::ranges::count(texts_, text) > 0) return std::nullopt;
  if (!allows(kString)) {
    // Any value is nearer to what was meant than a string is.
    const std::optional<std::string> scalar = python_scalar_as_json(without_blanks(text));
    return scalar ? scalar : container_as_json(without_blanks(text));
  }
  // "007" and "(1)" are more likely strings than Python.
  std::optional<std::string> value =
      text.find_first_of("[{") == 0 ? container_as_json(text) : python_scalar_as_json(text);
  if (!value || !allows(kind_of(*value))) return std::nullopt;
  const bool is_number = kind_of(*value) == kInteger || kind_of(*value) == kFraction;
  return is_number && *value != text ? std::nullopt : value;
}

}  // namespace relight::text
