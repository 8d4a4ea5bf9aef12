#include "front/text/grammars/schema/expander.h"

#include <algorithm>
#include <iterator>

#include "front/text/json_fields.h"

namespace relight::text::schema {
namespace {

// How far into two objects to look for a member that tells them apart.
constexpr int kOverlapDepth = 3;

void add(Shapes& shapes, Shapes more) { std::ranges::move(more, std::back_inserter(shapes)); }

// A value breaks "all" by breaking any, and "any" by breaking all.
Shapes combine(std::vector<Shapes> parts, bool all) {
  Shapes shapes = all ? every_value() : Shapes();
  for (Shapes& part : parts) {
    if (all) shapes = intersect(shapes, part);
    if (!all) add(shapes, std::move(part));
  }
  return shapes;
}

std::vector<Shapes> requiring(std::vector<Shapes> options, std::string_view name) {
  for (Shapes& option : options) option = intersect(option, with_other_types(object_with(name)));
  return options;
}

json::value schema_of_constant(const json::value& constant) {
  if (const json::array* items = constant.if_array()) {
    json::array tuple;
    for (const json::value& item : *items) tuple.push_back(json::object{{"const", item}});
    return json::object{{"type", "array"},
                        {"prefixItems", std::move(tuple)},
                        {"minItems", items->size()},
                        {"maxItems", items->size()}};
  }
  json::object properties;
  json::array names;
  for (const auto& member : constant.get_object()) {
    properties[member.key()] = json::object{{"const", member.value()}};
    names.emplace_back(member.key());
  }
  return json::object{{"type", "object"},
                      {"properties", std::move(properties)},
                      {"required", std::move(names)},
                      {"additionalProperties", false}};
}

}  // namespace

Result<Shapes> Expander::expand(const Terms& terms) {
  Shapes shapes = every_value();
  for (const Term term : terms) shapes = intersect(shapes, TRY(expand(term)));
  return shapes;
}

Result<Shapes> Expander::expand(Term term) {
  if (term.schema->is_bool()) return term.allows_all() ? every_value() : Shapes();
  if (!term.schema->is_object()) {
    return invalid_request("", "a schema must be an object, not {}", to_json(*term.schema));
  }
  const auto [entry, is_new] = expanded_.try_emplace(term);
  if (is_new) entry->second = TRY(of_schema(term.schema->get_object(), term.negated));
  if (!entry->second) return invalid_request("", "a $ref leads back to itself");
  return *entry->second;
}

Result<std::vector<Shapes>> Expander::expand_each(const json::array& schemas, bool negated) {
  std::vector<Shapes> each;
  for (const json::value& schema : schemas) each.push_back(TRY(expand(Term{&schema, negated})));
  return each;
}

Result<Shapes> Expander::of_schema(const json::object& schema, bool negated) {
  std::vector<Shapes> parts;
  for (const auto& keyword : schema) {
    parts.push_back(TRY(of_keyword({keyword.key(), keyword.value(), schema, negated})));
  }
  return combine(std::move(parts), !negated);
}

Result<Shapes> Expander::of_keyword(const Keyword& keyword) {
  const auto& [name, value, schema, negated] = keyword;
  if (name == "$ref") return expand(Term{TRY(document_.target_of(schema)), negated});
  if (name == "not") return expand(Term{&value, !negated});
  if (name == "const") return of_constant(value, negated);
  if (name == "if") return of_condition(keyword);
  if (name == "dependentRequired" || name == "dependentSchemas" || name == "dependencies") {
    return of_dependencies(keyword);
  }
  if (name != "enum" && name != "oneOf" && name != "allOf" && name != "anyOf") {
    return shapes_of_keyword(keyword);
  }
  if (!value.is_array()) return keyword.must_be("an array");
  if (name == "enum") return of_enum(keyword);
  if (name == "oneOf" && negated) return of_none_or_several(value.get_array());
  if (name == "oneOf" && bounds_ != nullptr) return of_one(keyword);
  return combine(TRY(expand_each(value.get_array(), negated)), (name == "allOf") != negated);
}

Result<Shapes> Expander::of_constant(const json::value& constant, bool negated) {
  if (!constant.is_structured()) return shapes_of_scalar(constant, negated);
  return expand(Term{&made_.emplace_back(schema_of_constant(constant)), negated});
}

Result<Shapes> Expander::of_enum(const Keyword& keyword) {
  std::vector<Shapes> parts;
  std::vector<std::string_view> texts;  // As one shape, since they may be thousands.
  for (const json::value& option : keyword.value.get_array()) {
    if (option.is_string()) texts.emplace_back(option.get_string());
    if (!option.is_string()) parts.push_back(TRY(of_constant(option, keyword.negated)));
  }
  if (keyword.negated) {
    parts.push_back(with_other_types({.type = Type::kString, .strings = {.excluded = texts}}));
  } else {
    parts.push_back(Shapes{{.type = Type::kString, .strings = {.only = texts}}});
  }
  return combine(std::move(parts), keyword.negated);
}

Result<Shapes> Expander::of_condition(const Keyword& keyword) {
  if (!keyword.schema.contains("then") && !keyword.schema.contains("else")) return keyword.idle();
  Shapes shapes;
  for (const bool is_else : {false, true}) {
    const json::value* branch = keyword.schema.if_contains(is_else ? "else" : "then");
    const Shapes outcome = branch ? TRY(expand(Term{branch, keyword.negated})) : keyword.idle();
    add(shapes, intersect(TRY(expand(Term{&keyword.value, is_else})), outcome));
  }
  return shapes;
}

Result<Shapes> Expander::of_dependencies(const Keyword& keyword) {
  if (!keyword.value.is_object()) return keyword.must_be("an object");
  std::vector<Shapes> parts;
  for (const auto& dependency : keyword.value.get_object()) {
    const json::value& needs = dependency.value();
    const Shapes outcome = TRY(
        needs.is_array() ? shapes_of_keyword({"required", needs, keyword.schema, keyword.negated})
                         : expand(Term{&needs, keyword.negated}));
    Shapes& part = parts.emplace_back(intersect({object_with(dependency.key())}, outcome));
    if (!keyword.negated) add(part, with_other_types(object_without(dependency.key())));
  }
  return combine(std::move(parts), !keyword.negated);
}

// A tagged union's tag is always written, even if it has a default. Pydantic needs it, and it
// saves writing each option as "this one and none of the others".
Result<Shapes> Expander::of_one(const Keyword& keyword) {
  const json::array& schemas = keyword.value.get_array();
  std::vector<Shapes> options = TRY(expand_each(schemas, false));
  std::vector<Shapes> bounds = TRY(bounds_->expand_each(schemas, false));
  const json::value& named = field(field(keyword.schema, "discriminator"), "propertyName");
  const std::optional<std::string_view> tag =
      named.is_string() ? string_or_empty(named) : TRY(bounds_->find_tag(bounds));
  if (tag) {
    options = requiring(std::move(options), *tag);
    bounds = requiring(std::move(bounds), *tag);
  }
  for (size_t i = 0; i < options.size(); ++i) {
    for (size_t j = 0; j < options.size(); ++j) {
      if (i != j && TRY(bounds_->may_have_value(intersect(bounds[i], bounds[j]), kOverlapDepth))) {
        options[i] = intersect(options[i], TRY(expand(Term{&schemas[j], true})));
      }
    }
  }
  return combine(std::move(options), false);
}

Result<Shapes> Expander::of_none_or_several(const json::array& options) {
  Shapes shapes = combine(TRY(expand_each(options, true)), true);
  const std::vector<Shapes> each = TRY(expand_each(options, false));
  for (size_t i = 0; i < each.size(); ++i) {
    for (size_t j = 0; j < i; ++j) add(shapes, intersect(each[j], each[i]));
  }
  return shapes;
}

Result<bool> Expander::may_have_value(const Shapes& shapes, int depth) {
  for (const Shape& shape : shapes) {
    bool may = true;
    if (depth > 0 && shape.type == Type::kObject) may = TRY(may_have_object(shape, depth));
    if (depth > 0 && shape.type == Type::kArray && shape.min_size > 0) {
      may = TRY(may_have_value(TRY(expand(terms_of_item(shape, 0))), depth - 1));
    }
    if (may) return true;
  }
  return false;
}

Result<bool> Expander::may_have_object(const Shape& object, int depth) {
  for (const std::string_view name : object.required) {
    Terms terms;
    for (const Member& member : object.members) {
      if (member.name == name) terms.push_back(member.term);
    }
    for (const json::object* rule : object.key_rules) {
      const bool is_additional =
          !rule->contains("patternProperties") && field(field(*rule, "properties"), name).is_null();
      if (is_additional) terms.push_back({&rule->at("additionalProperties")});
    }
    if (terms.size() > 1 && !TRY(may_have_value(TRY(expand(terms)), depth - 1))) return false;
  }
  return true;
}

Result<bool> Expander::may_overlap(const std::vector<Shapes>& options) {
  for (size_t i = 0; i < options.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (TRY(may_have_value(intersect(options[j], options[i]), kOverlapDepth))) return true;
    }
  }
  return false;
}

// A member that is constant in the first option, and that tells the options apart if it is there.
Result<std::optional<std::string_view>> Expander::find_tag(const std::vector<Shapes>& options) {
  if (options.empty()) return std::nullopt;
  std::vector<std::string_view> candidates;
  for (const Shape& shape : options[0]) {
    for (const auto& [name, term] : shape.members) {
      const bool is_constant = array_or_empty(field(*term.schema, "enum")).size() == 1 ||
                               !field(*term.schema, "const").is_null();
      if (is_constant && std::ranges::count(shape.required, name) == 0) candidates.push_back(name);
    }
  }
  if (candidates.empty() || !TRY(may_overlap(options))) return std::nullopt;
  for (const std::string_view name : candidates) {
    if (!TRY(may_overlap(requiring(options, name)))) return name;
  }
  return std::nullopt;
}

}  // namespace relight::text::schema
