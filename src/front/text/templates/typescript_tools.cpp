#include "front/text/templates/typescript_tools.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "common/base/numeric.h"
#include "front/text/json_fields.h"
#include "front/text/templates/jinja.h"

namespace relight::text {
namespace {

// Indentation can make a declaration a hundred times as long as its schema.
constexpr size_t kLongestDeclaration = 16 * kMiB;

// By the first of its keywords that decides, in this order.
enum class TypeKind : uint8_t {
  kAnything,
  kReference,
  kAnyOf,
  kEnum,
  kUnion,
  kNamed,
  kUnspellable
};

TypeKind kind_of_type(const json::value& schema) {
  if (schema.is_bool()) return TypeKind::kAnything;
  const json::object* keywords = schema.if_object();
  if (keywords == nullptr) return TypeKind::kUnspellable;
  if (keywords->contains("$ref")) return TypeKind::kReference;
  if (keywords->contains("anyOf")) return TypeKind::kAnyOf;
  if (keywords->contains("enum")) return TypeKind::kEnum;
  if (field(schema, "type").is_array()) return TypeKind::kUnion;
  if (field(schema, "type").is_string()) return TypeKind::kNamed;
  return keywords->empty() ? TypeKind::kAnything : TypeKind::kUnspellable;
}

std::vector<std::string_view> bounds_shown_for(std::string_view type) {
  if (type == "string") return {"maxLength", "minLength", "pattern"};
  if (type == "number" || type == "integer") return {"maximum", "minimum"};
  if (type == "array") return {"maxItems", "minItems"};
  return {};
}

// Whether the values of an `enum` are of the one type, besides null, that it states.
bool enum_fits_its_type(const json::value& schema) {
  json::array types = array_or_empty(field(schema, "type"));
  if (field(schema, "type").is_string()) types.push_back(field(schema, "type"));
  if (types.empty()) return true;
  if (types.size() > 2 || (types.size() == 2 && types[0] != "null" && types[1] != "null")) {
    return false;
  }
  const json::value& type = types[0] == "null" ? types.back() : types[0];
  if (type != "string" && type != "number" && type != "integer" && type != "boolean") return true;
  return std::ranges::all_of(array_or_empty(field(schema, "enum")), [&](const json::value& value) {
    return value.is_null() || value.is_string() == (type == "string");
  });
}

// One function: its interfaces, its description and its type.
class Declaration {
 public:
  static std::optional<std::string> of(const json::value& function) {
    Declaration writer;
    const json::value& parameters = field(function, "parameters");
    writer.write_object(parameters, 0);
    std::string argument = std::exchange(writer.text_, {});
    if (writer.refers_to_root_) {
      argument = "parameters";
      writer.write("interface parameters ");
      writer.write_fields(parameters, 0, false);
      writer.write("\n");
    }
    writer.write_definitions();
    writer.write_description(function, 0);
    writer.write(fmt::format("type {} = (_: {}) => any;\n",
                             string_or_empty(field(function, "name")), argument));
    return writer.failed_ ? std::nullopt : std::optional(std::move(writer.text_));
  }

 private:
  void write(std::string_view more) {
    failed_ |= text_.size() > kLongestDeclaration;
    if (!failed_) text_ += more;
  }

  void write_indented(int depth, std::string_view more) {
    write(std::string(2 * static_cast<size_t>(depth), ' '));
    write(more);
  }

  std::string as_json(const json::value& value) {
    Result<std::string> text = dump_as_python(value);
    failed_ |= !text;
    return text ? *std::move(text) : std::string();
  }

  // As Python's str() writes it.
  std::string as_word(const json::value& value) {
    if (value.is_null()) return "None";
    if (value.is_bool()) return value.get_bool() ? "True" : "False";
    return value.is_string() ? std::string(string_or_empty(value)) : as_json(value);
  }

  void write_definitions() {
    // A copy, since writing one may find more, which are not listed.
    for (const auto& [name, schema] : std::vector(definitions_)) {
      write_description(*schema, 0);
      write(fmt::format("interface {} ", name));
      write_type(*schema, 0);
      write("\n");
    }
  }

  void write_description(const json::value& described, int depth) {
    const std::string_view text = string_or_empty(field(described, "description"));
    for (size_t begin = 0, end = 0; !text.empty() && begin <= text.size(); begin = end + 1) {
      end = std::min(text.find('\n', begin), text.size());
      if (end > begin) write_indented(depth, fmt::format("// {}", text.substr(begin, end - begin)));
      write("\n");
    }
  }

  void write_comments(const json::value& schema, int depth) {
    write_description(schema, depth);
    if (kind_of_type(schema) != TypeKind::kNamed) return;
    std::vector<std::string> bounds;
    for (const std::string_view name : bounds_shown_for(string_or_empty(field(schema, "type")))) {
      if (const json::value* bound = schema.get_object().if_contains(name)) {
        bounds.push_back(fmt::format("{}: {}", name, as_word(*bound)));
      }
    }
    if (!bounds.empty()) write_indented(depth, fmt::format("// {}\n", fmt::join(bounds, ", ")));
  }

  void write_type(const json::value& schema, int depth) {
    switch (kind_of_type(schema)) {
      case TypeKind::kAnything:
        return write(schema == false ? "null" : "any");
      case TypeKind::kReference:
        return write_reference(string_or_empty(field(schema, "$ref")));
      case TypeKind::kAnyOf:
        return write_options(field(schema, "anyOf"),
                             [&](const json::value& option) { write_type(option, depth); });
      case TypeKind::kEnum:
        failed_ |= !enum_fits_its_type(schema);
        return write_options(field(schema, "enum"), [&](const json::value& value) {
          write(fmt::format("{0}{1}{0}", value.is_string() ? "\"" : "", as_word(value)));
        });
      case TypeKind::kUnion:
        return write_options(field(schema, "type"), [&](const json::value& type) {
          write_named_type(string_or_empty(type), json::object(), depth);
        });
      case TypeKind::kNamed:
        return write_named_type(string_or_empty(field(schema, "type")), schema, depth);
      case TypeKind::kUnspellable:
        failed_ = true;
    }
  }

  void write_options(const json::value& options, const auto& write_one) {
    std::string_view bar;
    for (const json::value& option : array_or_empty(options)) {
      write(std::exchange(bar, " | "));
      write_one(option);
    }
  }

  void write_reference(std::string_view address) {
    refers_to_root_ |= address == "#";
    if (address == "#") return write("parameters");
    const std::string_view name = address.substr(address.rfind('/') + 1);
    failed_ |= !address.starts_with("#/$defs/") || !definition_places_.contains(name);
    write(name);
  }

  void write_named_type(std::string_view type, const json::value& schema, int depth) {
    if (type == "object") return write_object(schema, depth);
    if (type == "array") return write_array(field(schema, "items"), depth);
    write(type == "integer" ? "number" : type);
  }

  void write_array(const json::value& items, int depth) {
    if (items.is_null() || items == false) return write("Array<any>");
    write("Array<\n");
    const size_t before_comments = text_.size();
    write_comments(items, depth + 1);
    if (failed_) return;
    if (text_.size() == before_comments) {
      text_.pop_back();
      write_type(items, depth);
      return write(">");
    }
    write_indented(depth + 1, "");
    write_type(items, depth + 1);
    write("\n");
    write_indented(depth, ">");
  }

  void write_object(const json::value& schema, int depth) {
    if (const json::object* definitions = field(schema, "$defs").if_object()) {
      for (const auto& [name, definition] : *definitions) {
        const auto [place, is_new] = definition_places_.emplace(name, definitions_.size());
        if (is_new) definitions_.emplace_back();
        definitions_[place->second] = {name, &definition};
      }
    }
    write_fields(schema, depth, true);
  }

  // A literal lists required fields first, and ends with `additionalProperties`. The root's
  // interface does neither.
  void write_fields(const json::value& schema, int depth, bool as_literal) {
    std::set<std::string_view> required;
    for (const json::value& name : array_or_empty(field(schema, "required"))) {
      required.insert(string_or_empty(name));
    }
    std::vector<const json::key_value_pair*> fields;
    if (const json::object* properties = field(schema, "properties").if_object()) {
      for (const json::key_value_pair& property : *properties) fields.push_back(&property);
    }
    const auto is_required = [&](const auto* each) { return required.contains(each->key()); };
    if (as_literal) std::ranges::stable_partition(fields, is_required);

    write("{");
    std::string_view separator = "\n";
    for (const json::key_value_pair* each : fields) {
      write(std::exchange(separator, ",\n"));
      write_field(*each, is_required(each), depth + 1);
    }
    const json::value& others = field(schema, "additionalProperties");
    if (as_literal && !others.is_null()) {
      write(std::exchange(separator, ",\n"));
      write_indented(depth + 1, "[k: string]: ");
      others == false ? write("never") : write_type(others, depth + 1);
    }
    if (separator == "\n") return write("}");
    write("\n");
    write_indented(depth, "}");
  }

  void write_field(const json::key_value_pair& property, bool is_required, int depth) {
    write_comments(property.value(), depth);
    if (const json::value& usual = field(property.value(), "default"); !usual.is_null()) {
      write_indented(depth, fmt::format("// Default: {}\n",
                                        usual.is_bool() ? as_word(usual) : as_json(usual)));
    }
    write_indented(depth,
                   fmt::format("{}{}: ", std::string_view(property.key()), is_required ? "" : "?"));
    write_type(property.value(), depth);
  }

  std::string text_;
  bool failed_ = false;
  bool refers_to_root_ = false;
  std::vector<std::pair<std::string_view, const json::value*>> definitions_;  // As they were met.
  std::map<std::string_view, size_t> definition_places_;
};

}  // namespace

void sort_keys(json::value& value) {
  if (json::array* items = value.if_array()) std::ranges::for_each(*items, sort_keys);
  if (!value.is_object()) return;
  std::map<std::string_view, json::value> members;
  for (json::key_value_pair& member : value.get_object()) {
    sort_keys(member.value());
    members.emplace(member.key(), std::move(member.value()));
  }
  json::object sorted;
  for (auto& [key, member] : members) sorted.emplace(key, std::move(member));
  value = std::move(sorted);
}

std::optional<std::string> declare_in_typescript(const json::array& tools) {
  std::string functions;
  for (const json::value& tool : tools) {
    if (field(tool, "type") != "function") continue;
    const std::optional<std::string> declared = Declaration::of(field(tool, "function"));
    if (!declared || functions.size() > kLongestDeclaration) return std::nullopt;
    functions += *declared;
  }
  if (functions.empty()) return std::nullopt;
  return fmt::format("# Tools\n\n## functions\nnamespace functions {{\n{}}}\n", functions);
}

}  // namespace relight::text
