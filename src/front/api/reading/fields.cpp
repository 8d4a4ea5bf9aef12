#include "front/api/reading/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "front/api/errors.h"
#include "front/api/limits.h"
#include "front/budget/budget.h"
#include "front/text/json_source.h"

namespace relight::api {
namespace {

std::optional<bool> to_bool(const json::value& value) {
  if (value == "true" || value == "True") return true;
  if (value == "false" || value == "False") return false;
  const int64_t number = to_integer(value).value_or(-1);
  if (number != 0 && number != 1) return std::nullopt;
  return number == 1;
}

std::optional<std::string> to_text(const json::value& value) {
  if (!value.is_string()) return std::nullopt;
  return std::string(value.get_string());
}

template <typename T>
std::optional<std::vector<T>> to_list(const json::value& value,
                                      std::optional<T> (*convert)(const json::value&)) {
  if (!value.is_array()) return std::nullopt;
  std::vector<T> items;
  for (const json::value& item : value.get_array()) {
    std::optional<T> converted = convert(item);
    if (!converted) return std::nullopt;
    items.push_back(std::move(*converted));
  }
  return items;
}

std::optional<Strings> to_strings(const json::value& value) {
  if (value.is_string()) return Strings{{*to_text(value)}};
  std::optional<std::vector<std::string>> items = to_list(value, to_text);
  if (!items) return std::nullopt;
  return Strings{std::move(*items)};
}

template <typename T>
std::optional<T> move_out(T* part) {
  if (part == nullptr) return std::nullopt;
  return std::optional<T>(std::in_place, std::move(*part));
}

template <typename T>
struct Type {
  std::string_view phrase;
  std::string_view schema;
  std::optional<T> (*convert)(json::value&);
};

template <typename T>
constexpr Type<T> kType{};
template <>
constexpr Type<bool> kType<bool>{"true or false", R"({"type":"boolean"})",
                                 [](json::value& value) { return to_bool(value); }};
template <>
constexpr Type<int64_t> kType<int64_t>{"an integer of at most 64 bits", R"({"type":"integer"})",
                                       [](json::value& value) { return to_integer(value); }};
template <>
constexpr Type<double> kType<double>{"a finite number", R"({"type":"number"})",
                                     [](json::value& value) { return to_number(value); }};
template <>
constexpr Type<std::string> kType<std::string>{"a string", R"({"type":"string"})",
                                               [](json::value& value) { return to_text(value); }};
template <>
constexpr Type<Strings> kType<Strings>{"a string or a list of strings",
                                       R"({"type":["string","array"],"items":{"type":"string"}})",
                                       [](json::value& value) { return to_strings(value); }};
template <>
constexpr Type<std::vector<int64_t>> kType<std::vector<int64_t>>{
    "a list of integers", R"({"type":"array","items":{"type":"integer"}})",
    [](json::value& value) { return to_list(value, to_integer); }};
template <>
constexpr Type<json::object> kType<json::object>{
    "an object", R"({"type":"object"})",
    [](json::value& value) { return move_out(value.if_object()); }};
template <>
constexpr Type<json::array> kType<json::array>{
    "a list", R"({"type":"array"})", [](json::value& value) { return move_out(value.if_array()); }};
template <>
constexpr Type<json::value> kType<json::value>{"", "{}",
                                               [](json::value& value) { return move_out(&value); }};

bool asks_for_nothing(const json::value& value) {
  if (value.is_object()) return value.get_object().empty();
  if (value.is_array()) return value.get_array().empty();
  return value == "" || to_bool(value) == false;
}

}  // namespace

std::optional<int64_t> to_integer(const json::value& value) {
  constexpr double kLargestExact = 0x1p53;
  if (value.is_int64()) return value.get_int64();
  if (value.is_bool()) return value.get_bool() ? 1 : 0;
  if (value.is_string()) return parse_whole<int64_t>(value.get_string());
  const double* number = value.if_double();
  if (number == nullptr || std::abs(*number) > kLargestExact || std::trunc(*number) != *number) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*number);
}

std::optional<double> to_number(const json::value& value) {
  std::optional<double> number;
  if (value.is_number()) number = value.to_number<double>();
  if (value.is_string()) number = parse_whole<double>(value.get_string());
  if (number && !std::isfinite(*number)) return std::nullopt;
  return number;
}

Result<json::object> parse_body(std::string_view text, engine::Charge& charge) {
  if (text.empty()) return invalid_request("", "The body is empty; it must be a JSON object.");
  // Each value but the first follows one of these, so this bounds the tree before it is built.
  const auto marks =
      std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  if (marks > kMaxBodyValues) {
    return make_error(ErrorKind::kTooLarge, "The body passes the limit of {} JSON values.",
                      kMaxBodyValues);
  }
  TRY(charge.add(std::ssize(text) + (marks * kBytesPerParsedValue), "its body parsed as JSON"));
  json::value body = TRY(parse_json(text));
  if (!body.is_object()) return invalid_request("", "The body must be a JSON object.");
  return std::move(body.get_object());
}

Fields::Fields(json::object& body, std::string_view source)
    : object_(body), root_source_(source), error_(root_error_) {}

Fields::Fields(json::object& empty, json::object& schema)
    : object_(empty), schema_(&schema), root_error_(Error{}), error_(root_error_) {}

Fields::Fields(json::object& object, const Fields& parent, std::string_view name,
               std::optional<size_t> index, json::object* schema)
    : object_(object),
      schema_(schema),
      parent_(&parent),
      name_(name),
      index_(index),
      error_(parent.error_) {}

Result<void> Fields::check() const {
  if (error_) return *error_;
  return {};
}

template <typename T>
std::optional<T> Fields::get(std::string_view name) {
  describe(name, kType<T>.schema);
  json::value* value = find(name);
  if (value == nullptr) return std::nullopt;
  std::optional<T> converted = kType<T>.convert(*value);
  if (!converted) fail(name, fmt::format("must be {}", kType<T>.phrase));
  return converted;
}

template std::optional<bool> Fields::get(std::string_view);
template std::optional<int64_t> Fields::get(std::string_view);
template std::optional<double> Fields::get(std::string_view);
template std::optional<std::string> Fields::get(std::string_view);
template std::optional<Strings> Fields::get(std::string_view);
template std::optional<std::vector<int64_t>> Fields::get(std::string_view);
template std::optional<json::object> Fields::get(std::string_view);
template std::optional<json::array> Fields::get(std::string_view);
template std::optional<json::value> Fields::get(std::string_view);

void Fields::require(std::string_view name) {
  if (!has(name)) fail(name, "is required");
  if (schema_ == nullptr) return;
  json::value& required = (*schema_)["required"];
  (required.is_array() ? required.get_array() : required.emplace_array()).emplace_back(name);
}

std::string Fields::one_of(std::string_view name, std::span<const std::string_view> choices) {
  std::optional<std::string> choice = get<std::string>(name);
  if (json::object* schema = describe(name, kType<std::string>.schema)) {
    (*schema)["enum"] = json::array(choices.begin(), choices.end());
  }
  if (!choice) return {};
  if (std::ranges::find(choices, *choice) != choices.end()) return std::move(*choice);
  fail(name, fmt::format("must be {}'{}', not {}", choices.size() > 1 ? "one of " : "",
                         fmt::join(choices, "', '"), quote(*choice)));
  return {};
}

void Fields::with(std::string_view name, FunctionRef<void(Fields&)> read) {
  if (json::object* schema = describe(name, kType<json::object>.schema)) {
    Fields member(object_, *this, name, std::nullopt, schema);
    return read(member);
  }
  json::value* value = find(name);
  if (value == nullptr) return;
  if (!value->is_object()) return fail(name, "must be an object");
  Fields member(value->get_object(), *this, name, std::nullopt, nullptr);
  read(member);
}

void Fields::each(std::string_view name, FunctionRef<void(Fields&)> read) {
  if (json::object* schema = describe(name, R"({"type":"array","items":{"type":"object"}})")) {
    Fields item(object_, *this, name, 0, &schema->at("items").get_object());
    return read(item);
  }
  json::value* value = find(name);
  if (value == nullptr) return;
  if (!value->is_array()) return fail(name, "must be a list of objects");
  json::array& items = value->get_array();
  item_sources_.clear();
  for (size_t i = 0; i < items.size() && !error_; ++i) {
    if (!items[i].is_object()) return fail(fmt::format("{}[{}]", name, i), "must be an object");
    Fields item(items[i].get_object(), *this, name, i, nullptr);
    read(item);
  }
}

const json::value* Fields::peek(std::string_view name) const { return find(name); }

std::string_view Fields::source_of(std::string_view name) const {
  return text::member_source(source(), name);
}

std::string_view Fields::source() const {
  if (parent_ == nullptr) return root_source_;
  if (!index_) return parent_->source_of(name_);
  std::vector<std::string_view>& items = parent_->item_sources_;
  if (items.empty()) items = text::item_sources(parent_->source_of(name_));
  return *index_ < items.size() ? items[*index_] : std::string_view();
}

void Fields::refuse(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (has(name) && !asks_for_nothing(*peek(name))) fail(name, "is not supported by Relight");
  }
}

void Fields::fail(std::string_view name, std::string_view complaint) {
  if (error_) return;
  const std::string path = path_to(name);
  error_ = invalid_request(path, "'{}' {}.", path, complaint);
}

std::string Fields::path_to(std::string_view name) const {
  if (parent_ == nullptr) return std::string(name);
  if (index_) return fmt::format("{}[{}].{}", parent_->path_to(name_), *index_, name);
  return fmt::format("{}.{}", parent_->path_to(name_), name);
}

json::value* Fields::find(std::string_view name) const {
  json::value* value = object_.if_contains(name);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

json::object* Fields::describe(std::string_view name, std::string_view schema) {
  if (schema_ == nullptr) return nullptr;
  json::value& properties = (*schema_)["properties"];
  if (!properties.is_object()) properties.emplace_object();
  return &properties.get_object().emplace(name, *parse_json(schema)).first->value().get_object();
}

}  // namespace relight::api
