#include "front/text/grammars/schema/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "front/text/grammars/schema/formats.h"
#include "front/text/json_fields.h"

namespace relight::text::schema {
namespace {

using Value = Numbers::Value;

// No reply has this many characters, items or members.
constexpr Value kBeyondAnyReply = 1 << 24;

Value value_of(const json::value& number) {
  if (number.is_int64()) return number.get_int64();
  if (number.is_uint64()) return number.get_uint64();
  return number.get_double();
}

Shape unwritable(Type type) { return {.type = type, .writable = false}; }

// A keyword about one type holds of every other.
Shapes of_one_type(const Keyword& keyword, Shape holds, Shapes breaks) {
  return keyword.negated ? std::move(breaks) : with_other_types(std::move(holds));
}

Shape numbers_from(Value low, bool excluded) {
  return {.type = Type::kNumber, .numbers = {.low = {low, excluded}}};
}
Shape numbers_to(Value high, bool excluded) {
  return {.type = Type::kNumber, .numbers = {.high = {high, excluded}}};
}

Result<Shapes> of_type(const Keyword& keyword) {
  constexpr std::array<std::string_view, 7> kNames = {"null",   "boolean", "boolean", "number",
                                                      "string", "array",   "object"};
  std::set<std::string_view> names;
  if (!keyword.value.is_array()) names.insert(string_or_empty(keyword.value));
  for (const json::value& name : array_or_empty(keyword.value)) names.insert(string_or_empty(name));
  for (const std::string_view name : names) {
    if (name != "integer" && std::ranges::count(kNames, name) == 0) {
      return invalid_request("", "{} is not a type of JSON's", to_json(keyword.value));
    }
  }
  Shapes shapes;
  for (Shape& shape : every_value()) {
    const bool is_named = names.contains(kNames[static_cast<size_t>(shape.type)]);
    if (shape.type == Type::kNumber && !is_named && names.contains("integer")) {
      shapes.push_back(keyword.negated ? unwritable(Type::kNumber)
                                       : Shape{.type = Type::kNumber, .numbers{.divisors = {1}}});
    } else if (is_named != keyword.negated) {
      shapes.push_back(std::move(shape));
    }
  }
  return shapes;
}

Result<Shapes> of_bound(const Keyword& keyword) {
  const bool is_low = keyword.name.ends_with("inimum");
  bool excluded = keyword.name.starts_with("exclusive");
  // In draft 4 and OpenAPI 3.0, "exclusive" is a switch on the bound beside it.
  if (excluded && keyword.value.is_bool()) return keyword.idle();
  if (!keyword.value.is_number()) return keyword.must_be("a number");
  excluded |=
      bool_or(field(keyword.schema, is_low ? "exclusiveMinimum" : "exclusiveMaximum"), false);

  Value value = value_of(keyword.value);
  if (keyword.value.is_double() && std::abs(value) >= 0x1p63L) {
    // Reading may have rounded an integer outwards.
    value = std::nextafter(keyword.value.get_double(),
                           is_low != keyword.negated ? HUGE_VAL : -HUGE_VAL);
  }
  return is_low
             ? of_one_type(keyword, numbers_from(value, excluded), {numbers_to(value, !excluded)})
             : of_one_type(keyword, numbers_to(value, excluded), {numbers_from(value, !excluded)});
}

Result<Shapes> of_divisor(const Keyword& keyword) {
  if (!keyword.value.is_number() || value_of(keyword.value) <= 0) {
    return keyword.must_be("a number above 0");
  }
  return of_one_type(keyword,
                     {.type = Type::kNumber, .numbers = {.divisors = {value_of(keyword.value)}}},
                     {unwritable(Type::kNumber)});
}

Result<Shapes> of_size(const Keyword& keyword) {
  const Value count = keyword.value.is_number() ? value_of(keyword.value) : -1;
  if (count < 0 || count != std::floor(count)) return keyword.must_be("a count");
  const Type type = keyword.name.ends_with("Length")  ? Type::kString
                    : keyword.name.ends_with("Items") ? Type::kArray
                                                      : Type::kObject;
  const bool is_least = keyword.name.starts_with("min");
  if (is_least ? count == 0 : count >= kBeyondAnyReply) return keyword.idle();
  if (count >= kBeyondAnyReply) return keyword.must_be("small enough for a reply");
  const auto size = static_cast<size_t>(count);
  if (is_least) {
    return of_one_type(keyword, {.type = type, .min_size = size},
                       {{.type = type, .max_size = size - 1}});
  }
  return of_one_type(keyword, {.type = type, .max_size = size},
                     {{.type = type, .min_size = size + 1}});
}

Shape strings_matching(std::string_view pattern, bool negated) {
  return {.type = Type::kString, .strings = {.patterns = {{pattern, negated}}}};
}

Result<Shapes> of_pattern(const Keyword& keyword) {
  if (!keyword.value.is_string()) return keyword.must_be("a string");
  const std::string_view pattern = keyword.value.get_string();
  return of_one_type(keyword, strings_matching(pattern, false), {strings_matching(pattern, true)});
}

Result<Shapes> of_format(const Keyword& keyword) {
  if (!keyword.value.is_string()) return keyword.must_be("a string");
  // Zod names formats of its own, and says what each means in the pattern beside it.
  const bool has_pattern = keyword.schema.contains("pattern");
  const std::optional<std::string_view> pattern = pattern_of_format(keyword.value.get_string());
  if (pattern && !pattern->empty()) {
    return of_one_type(keyword, strings_matching(*pattern, false), {unwritable(Type::kString)});
  }
  const json::value& type = field(keyword.schema, "type");
  const bool is_of_strings = type.is_null() || to_json(type).find("string") != std::string::npos;
  if (pattern || has_pattern || !is_of_strings) return keyword.idle();
  return invalid_request("", "the format {} is not supported", to_json(keyword.value));
}

// An array breaks a rule about some of its items if the first of those does.
void add_items(Shape& holds, Shapes& breaks, size_t first, size_t end, const json::value& schema) {
  holds.items.push_back({first, end, {&schema}});
  if (Term{&schema}.allows_all()) return;
  breaks.push_back({.type = Type::kArray,
                    .min_size = first + 1,
                    .items = {{first, first + 1, {&schema, true}}}});
  if (end > first + 1) breaks.push_back(unwritable(Type::kArray));
}

Result<Shapes> of_items(const Keyword& keyword) {
  Shape holds{.type = Type::kArray};
  Shapes breaks;
  if (const json::array* tuple = keyword.value.if_array()) {
    for (size_t i = 0; i < tuple->size(); ++i) add_items(holds, breaks, i, i + 1, (*tuple)[i]);
  } else if (keyword.name == "prefixItems") {
    return keyword.must_be("an array");
  } else {
    // Before 2020, a tuple's `prefixItems` and `items` were `items` and `additionalItems`.
    const bool is_old = keyword.name == "additionalItems";
    const json::value& prefix = field(keyword.schema, is_old ? "items" : "prefixItems");
    if (is_old && !prefix.is_array()) return keyword.idle();
    add_items(holds, breaks, array_or_empty(prefix).size(), kUnlimited, keyword.value);
  }
  return of_one_type(keyword, std::move(holds), std::move(breaks));
}

Result<Shapes> of_uniqueness(const Keyword& keyword) {
  if (!keyword.value.is_bool()) return keyword.must_be("true or false");
  if (!keyword.value.get_bool()) return keyword.idle();
  return of_one_type(keyword, {.type = Type::kArray, .unique_items = true},
                     {unwritable(Type::kArray)});
}

Result<Shapes> of_properties(const Keyword& keyword) {
  if (!keyword.value.is_object()) return keyword.must_be("an object");
  Shape holds{.type = Type::kObject};
  Shapes breaks;
  for (const auto& property : keyword.value.get_object()) {
    holds.members.push_back({property.key(), {&property.value()}});
    if (!keyword.negated || Term{&property.value()}.allows_all()) continue;
    breaks.push_back(object_with(property.key()));
    breaks.back().members.push_back({property.key(), {&property.value(), true}});
  }
  return of_one_type(keyword, std::move(holds), std::move(breaks));
}

Result<Shapes> of_required(const Keyword& keyword) {
  if (!keyword.value.is_array()) return keyword.must_be("an array of names");
  Shape holds{.type = Type::kObject};
  Shapes breaks;
  for (const json::value& name : keyword.value.get_array()) {
    if (!name.is_string()) return keyword.must_be("an array of names");
    holds.required.emplace_back(name.get_string());
    if (keyword.negated) breaks.push_back(object_without(name.get_string()));
  }
  return of_one_type(keyword, std::move(holds), std::move(breaks));
}

Result<Shapes> of_keys(const Keyword& keyword) {
  Shape holds{.type = Type::kObject};
  if (keyword.name == "patternProperties") {
    if (!keyword.value.is_object()) return keyword.must_be("an object");
    holds.key_rules.push_back(&keyword.schema);
  } else if (Term{&keyword.value}.allows_all()) {
    return keyword.idle();
  } else if (keyword.name == "propertyNames") {
    holds.key_names.push_back({&keyword.value});
  } else if (!keyword.schema.contains("patternProperties")) {
    holds.key_rules.push_back(&keyword.schema);
  }
  return of_one_type(keyword, std::move(holds), {unwritable(Type::kObject)});
}

Result<Shapes> refuse_keyword(const Keyword& keyword) {
  if (keyword.name.starts_with("unevaluated") && Term{&keyword.value}.allows_all()) {
    return keyword.idle();
  }
  return invalid_request("", "'{}' is not supported", keyword.name);
}

constexpr auto kReaders =
    std::to_array<std::pair<std::string_view, Result<Shapes> (*)(const Keyword&)>>({
        {"type", of_type},
        {"minimum", of_bound},
        {"maximum", of_bound},
        {"exclusiveMinimum", of_bound},
        {"exclusiveMaximum", of_bound},
        {"multipleOf", of_divisor},
        {"minLength", of_size},
        {"maxLength", of_size},
        {"minItems", of_size},
        {"maxItems", of_size},
        {"minProperties", of_size},
        {"maxProperties", of_size},
        {"pattern", of_pattern},
        {"format", of_format},
        {"prefixItems", of_items},
        {"items", of_items},
        {"additionalItems", of_items},
        {"uniqueItems", of_uniqueness},
        {"properties", of_properties},
        {"required", of_required},
        {"patternProperties", of_keys},
        {"additionalProperties", of_keys},
        {"propertyNames", of_keys},
        {"contains", refuse_keyword},
        {"unevaluatedItems", refuse_keyword},
        {"unevaluatedProperties", refuse_keyword},
        {"$dynamicRef", refuse_keyword},
        {"$recursiveRef", refuse_keyword},
    });

}  // namespace

Result<Shapes> shapes_of_keyword(const Keyword& keyword) {
  for (const auto& [name, read] : kReaders) {
    if (name == keyword.name) return read(keyword);
  }
  return keyword.idle();
}

Shapes shapes_of_scalar(const json::value& scalar, bool negated) {
  Shape equal;
  Shapes unequal;
  if (scalar.is_bool()) {
    equal.type = scalar.get_bool() ? Type::kTrue : Type::kFalse;
  } else if (scalar.is_number()) {
    const Value value = value_of(scalar);
    equal = {.type = Type::kNumber, .numbers = {.low = {value}, .high = {value}}};
    unequal = {numbers_to(value, true), numbers_from(value, true)};
  } else if (scalar.is_string()) {
    const std::vector<std::string_view> text(1, scalar.get_string());
    equal = {.type = Type::kString, .strings = {.only = text}};
    unequal = {{.type = Type::kString, .strings = {.excluded = text}}};
  }
  if (!negated) return Shapes{equal};
  std::ranges::move(every_value_but(equal.type), std::back_inserter(unequal));
  return unequal;
}

Shape object_with(std::string_view name) { return {.type = Type::kObject, .required = {name}}; }

Shape object_without(std::string_view name) {
  return {.type = Type::kObject, .members = {{name, Term::nothing()}}};
}

}  // namespace relight::text::schema
