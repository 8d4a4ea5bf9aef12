#include "common/options/bindings.h"

#include <fmt/format.h>

#include <cctype>
#include <cmath>

#include "common/base/logging/log.h"
#include "common/base/text.h"
#include "common/options/complaints.h"
#include "common/options/words.h"

namespace relight::options {
namespace {

constexpr double kLongestSeconds = 1e9;

std::string shown(const json::value& value) {
  return value.is_string() ? fmt::format("'{}'", std::string_view(value.get_string()))
                           : to_json(value);
}

// Python lets underscores group digits.
Result<std::string> number_text(const Given& given) {
  std::string text = given.typed.is_number() ? to_json(given.typed) : TRY(to_text(given));
  std::erase(text, '_');
  return text;
}

std::optional<int64_t> parse_size(std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (const auto plain = parse_whole<int64_t>(text)) return plain;

  double unit = 1;
  if (const size_t suffix = std::string_view("kmgtKMGT").find(text.back());
      suffix != std::string_view::npos) {
    unit = std::pow(suffix < 4 ? 1000 : 1024, suffix % 4 + 1);
    text.remove_suffix(1);
  }
  const std::optional<double> count = parse_whole<double>(text);
  if (!count) return std::nullopt;
  const double size = *count * unit;
  const bool is_whole = std::abs(size - std::round(size)) < 1e-3;
  if (!is_whole || std::abs(size) > 0x1p62) return std::nullopt;
  return std::llround(size);
}

bool is_neutral(const Given& given, Shape shape, std::string_view neutral) {
  if (shape == Shape::kSwitch) {
    const Result<bool> on = to_bool(given);
    return on && !*on;
  }
  const std::string text = given.value.is_string() ? *to_text(given) : to_json(given.value);
  return text.empty() || text == "{}" || text == "[]" || text == neutral;
}

std::string after_space(std::string_view sentence) {
  return sentence.empty() ? "" : fmt::format(" {}", sentence);
}

template <typename Target, typename Reader>
Binding bind(Shape shape, std::string_view placeholder, std::string default_text, Target& target,
             Reader read) {
  return {shape, std::string(placeholder), std::move(default_text),
          [&target, read](const Given& given) -> Result<void> {
            target = TRY(read(given));
            return {};
          }};
}

}  // namespace

Error wrong_value(const Given& given, std::string_view expectation) {
  return configuration_error("{} must be {}, not {}.", given.name, expectation, shown(given.value));
}

Result<std::string> to_text(const Given& given) {
  if (given.value.is_string()) return std::string(given.value.get_string());
  if (given.value.is_structured()) return wrong_value(given, "a single value");
  return to_json(given.value);
}

Result<std::vector<std::string>> to_texts(const Given& given) {
  if (!given.value.is_array()) return std::vector{TRY(to_text(given))};
  std::vector<std::string> result;
  for (const json::value& item : given.value.get_array()) {
    result.push_back(TRY(to_text({given.name, item})));
  }
  return result;
}

Result<bool> to_bool(const Given& given) {
  if (const std::optional<bool> value = parse_bool(TRY(to_text(given)))) return *value;
  return wrong_value(given, "true or false");
}

Result<int64_t> to_integer(const Given& given, int64_t min, int64_t max) {
  const std::optional<int64_t> value = parse_size(TRY(number_text(given)));
  if (value && *value >= min && *value <= max) return *value;
  const bool hide_max = max >= std::numeric_limits<int32_t>::max() && (!value || *value < min);
  return wrong_value(given, hide_max ? fmt::format("a whole number of at least {}", min)
                                     : fmt::format("a whole number from {} to {}", min, max));
}

Result<double> to_number(const Given& given, double min, double max) {
  const std::optional<double> value = parse_whole<double>(TRY(number_text(given)));
  if (value && *value >= min && *value <= max) return *value;
  return wrong_value(given, std::isinf(max) ? fmt::format("a number of at least {}", min)
                                            : fmt::format("a number from {} to {}", min, max));
}

Result<json::object> to_object(const Given& given) {
  if (given.value.is_object()) return given.value.get_object();
  if (given.value.is_string()) {
    const Result<json::value> parsed = parse_json(given.value.get_string());
    if (parsed && parsed->is_object()) return parsed->get_object();
  }
  return wrong_value(given, R"(a JSON object, such as '{"key": "value"}')");
}

Result<size_t> to_choice(const Given& given, const std::vector<std::string_view>& names) {
  const std::string wanted = lower_case(TRY(to_text(given)));
  for (size_t index = 0; index < names.size(); ++index) {
    if (lower_case(names[index]) == wanted) return index;
  }
  return wrong_value(given, join_with_or(names));
}

Binding toggle(bool& target) {
  return bind(Shape::kSwitch, "", target ? "on" : "", target, to_bool);
}

Binding toggle(std::optional<bool>& target) {
  return bind(Shape::kSwitch, "", "", target, to_bool);
}

Binding inverse_toggle(bool& target) {
  return bind(Shape::kSwitch, "", target ? "" : "on", target,
              [](const Given& given) -> Result<bool> { return !TRY(to_bool(given)); });
}

Binding text(std::string& target, std::string_view placeholder) {
  return bind(Shape::kValue, placeholder, target, target, to_text);
}

Binding texts(std::vector<std::string>& target, std::string_view placeholder) {
  return bind(Shape::kList, fmt::format("{}...", placeholder),
              fmt::format("{}", fmt::join(target, " ")), target, to_texts);
}

Binding number(double& target, double min, double max) {
  return bind(Shape::kValue, "X", fmt::format("{}", target), target,
              [=](const Given& given) { return to_number(given, min, max); });
}

Binding seconds(Duration& target, double min) {
  return bind(Shape::kValue, "SECONDS", fmt::format("{}", to_seconds(target)), target,
              [=](const Given& given) -> Result<Duration> {
                const double value = TRY(to_number(given, min, INFINITY));
                return from_seconds(std::min(value, kLongestSeconds));
              });
}

Binding object(json::object& target) { return bind(Shape::kObject, "JSON", "", target, to_object); }

Binding config_file() { return {.shape = Shape::kConfigFile, .placeholder = "FILE"}; }

Binding one_of(std::string& target, const std::vector<std::string_view>& names) {
  return detail::choice(target, names, [&target, names](size_t index) { target = names[index]; });
}

Binding fields(std::vector<std::pair<std::string_view, Binding>> members) {
  auto assign = [members = std::move(members)](const Given& given) -> Result<void> {
    const json::object all = TRY(to_object(given));
    std::vector<std::string_view> known;
    known.reserve(members.size());
    for (const auto& [key, binding] : members) known.push_back(key);
    Complaints complaints;
    for (const json::key_value_pair& field : all) {
      if (field.value().is_null()) continue;
      const std::string name =
          fmt::format("The key '{}' of {}", std::string_view(field.key()), given.name);
      const size_t index = std::ranges::find(known, std::string_view(field.key())) - known.begin();
      complaints.note(index < known.size() ? members[index].second.assign({name, field.value()})
                                           : configuration_error("{} is not supported.{}", name,
                                                                 suggestion(field.key(), known)));
    }
    return complaints.result();
  };
  return {.shape = Shape::kObject, .placeholder = "JSON", .assign = std::move(assign)};
}

Binding no_effect(Shape shape, std::string_view reason) {
  return {.shape = shape, .assign = [reason](const Given& given) -> Result<void> {
            log::warning("{} has no effect here.{}", given.name, after_space(reason));
            return {};
          }};
}

Binding unsupported(Shape shape, std::string_view reason, std::string_view neutral) {
  return {.shape = shape, .assign = [=](const Given& given) -> Result<void> {
            if (is_neutral(given, shape, neutral)) return {};
            return configuration_error("{} is not supported; remove it.{}", given.name,
                                       after_space(reason));
          }};
}

namespace detail {

Binding integer(std::string default_text, int64_t min, int64_t max,
                std::function<void(int64_t)> store) {
  return {Shape::kValue, "N", std::move(default_text),
          [min, max, store = std::move(store)](const Given& given) -> Result<void> {
            store(TRY(to_integer(given, min, max)));
            return {};
          }};
}

Binding choice(std::string_view default_text, std::vector<std::string_view> names,
               std::function<void(size_t)> store) {
  std::string placeholder = fmt::format("{{{}}}", fmt::join(names, ","));
  return {Shape::kValue, std::move(placeholder), std::string(default_text),
          [names = std::move(names), store = std::move(store)](const Given& given) -> Result<void> {
            store(TRY(to_choice(given, names)));
            return {};
          }};
}

}  // namespace detail
}  // namespace relight::options
