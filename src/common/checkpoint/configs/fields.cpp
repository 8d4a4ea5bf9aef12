#include "common/checkpoint/configs/fields.h"

#include <cmath>
#include <span>

namespace relight::checkpoint {
namespace {

constexpr size_t kLongestQuote = 80;

std::optional<double> as_number(const json::value& value) {
  if (!value.is_number()) return {};
  const auto number = value.to_number<double>();
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<double> as_positive(const json::value& value) {
  const std::optional<double> number = as_number(value);
  return number > 0 ? number : std::nullopt;
}

std::optional<int32_t> as_integer(const json::value& value, int32_t least, int32_t most) {
  const std::optional<double> number = as_number(value);
  if (!number || *number < least || *number > most || *number != std::floor(*number)) return {};
  return static_cast<int32_t>(*number);
}

std::optional<std::string> as_text(const json::value& value) {
  if (!value.is_string()) return {};
  return std::string(value.get_string());
}

}  // namespace

Fields::Fields(const json::object& object, std::string file)
    : object_(&object), shared_(std::make_shared<Shared>(Shared{.file = std::move(file)})) {}

const json::value* Fields::find(std::string_view key) const {
  const json::value* value = object_ != nullptr ? object_->if_contains(key) : nullptr;
  return value != nullptr && !value->is_null() ? value : nullptr;
}

bool Fields::is_set(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr) return false;
  if (value->is_bool()) return value->get_bool();
  if (value->is_string()) return !value->get_string().empty();
  if (value->is_array()) return !value->get_array().empty();
  if (value->is_object()) return !value->get_object().empty();
  return as_number(*value) != 0;
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  for (const auto& member : *object_) keys.emplace_back(member.key());
  return keys;
}

template <typename T, typename Convert>
T Fields::scalar(std::string_view key, std::optional<T> fallback, T harmless,
                 std::string_view expected, Convert convert) const {
  const json::value* value = find(key);
  if (std::optional<T> result = value != nullptr ? convert(*value) : std::move(fallback)) {
    return *std::move(result);
  }
  reject(key, fmt::format("it must be {}", expected));
  return harmless;
}

template <typename T, typename Convert>
std::vector<T> Fields::list(std::string_view key, std::string_view expected,
                            Convert convert) const {
  const json::value* value = find(key);
  if (value == nullptr) return {};
  const json::array* array = value->if_array();
  std::vector<T> items;
  for (const json::value& item :
       array != nullptr ? std::span(array->data(), array->size()) : std::span(value, 1)) {
    std::optional<T> converted = convert(item);
    if (!converted) {
      reject(key, fmt::format("it must be a list of {}", expected));
      return {};
    }
    items.push_back(*std::move(converted));
  }
  return items;
}

int32_t Fields::integer(std::string_view key, int32_t least, int32_t most,
                        std::optional<int32_t> fallback) const {
  return scalar(key, fallback, least, fmt::format("a whole number from {} to {}", least, most),
                [&](const json::value& value) { return as_integer(value, least, most); });
}

double Fields::number(std::string_view key, std::optional<double> fallback) const {
  return scalar(key, fallback, 1.0, "a number", as_number);
}

double Fields::positive(std::string_view key, std::optional<double> fallback) const {
  return scalar(key, fallback, 1.0, "a number above 0", as_positive);
}

bool Fields::flag(std::string_view key, bool fallback) const {
  return scalar<bool>(key, fallback, fallback, "true or false", [](const json::value& value) {
    return value.is_bool() ? std::optional(value.get_bool()) : std::nullopt;
  });
}

std::string Fields::text(std::string_view key, std::optional<std::string_view> fallback) const {
  return scalar(key, std::optional<std::string>(fallback), std::string(), "a string", as_text);
}

Fields Fields::object(std::string_view key) const {
  const json::value* value = find(key);
  if (value != nullptr && !value->is_object()) reject(key, "it must be an object");
  Fields inner = *this;
  inner.object_ = value != nullptr ? value->if_object() : nullptr;
  inner.path_ = fmt::format("{}{}.", path_, key);
  return inner;
}

std::vector<int32_t> Fields::indices(std::string_view key) const {
  return list<int32_t>(key, "whole numbers from 0",
                       [](const json::value& value) { return as_integer(value, 0, kLargest); });
}

std::vector<double> Fields::numbers(std::string_view key) const {
  return list<double>(key, "numbers", as_number);
}

std::vector<double> Fields::positives(std::string_view key) const {
  return list<double>(key, "numbers above 0", as_positive);
}

std::vector<double> Fields::limits(std::string_view key) const {
  const json::value infinity = json::object{{"__float__", "Infinity"}};
  return list<double>(key, "numbers from 0", [&](const json::value& value) {
    const std::optional<double> number = value == infinity ? INFINITY : as_number(value);
    return number >= 0 ? number : std::nullopt;
  });
}

std::vector<std::string> Fields::texts(std::string_view key) const {
  return list<std::string>(key, "strings", as_text);
}

void Fields::reject(std::string_view key, std::string_view why) const {
  if (shared_->failure) return;
  const json::value* value = find(key);
  std::string quoted = value != nullptr ? to_json(*value) : "missing";
  if (quoted.size() > kLongestQuote) quoted.replace(kLongestQuote, std::string::npos, "...");
  shared_->failure =
      configuration_error("{}: {}{} is {}, but {}.", shared_->file, path_, key, quoted, why);
}

void Fields::reject_if_set(std::string_view key) const {
  if (is_set(key)) reject(key, "Relight does not support that option");
}

Result<void> Fields::status() const {
  if (shared_->failure) return *shared_->failure;
  return {};
}

Result<json::object> parse_overrides(std::string_view text, std::string_view flag) {
  if (text.empty()) return json::object();
  Result<json::value> value = parse_json(text);
  if (!value) return configuration_error("{}: {}", flag, value.error().message);
  if (!value->is_object()) return configuration_error("{} must be a JSON object.", flag);
  return std::move(value->get_object());
}

void merge_over(json::object& base, const json::object& changes) {
  for (const auto& member : changes) base[member.key()] = member.value();
}

}  // namespace relight::checkpoint
