#pragma once

// The kinds of value that a flag can take. Each keeps a reference to its target, and shows the
// target's present value as the default.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "common/options/flag.h"

namespace relight::options {

// Readers, for bindings of a command's own.

Result<std::string> to_text(const Given& given);
Result<std::vector<std::string>> to_texts(const Given& given);
Result<bool> to_bool(const Given& given);
// Also "25.6k" and "4G": lower case is a power of 1000, and upper case of 1024.
Result<int64_t> to_integer(const Given& given, int64_t min, int64_t max);
Result<double> to_number(const Given& given, double min, double max);
Result<json::object> to_object(const Given& given);
// The value's place among `names`, whatever its case.
Result<size_t> to_choice(const Given& given, const std::vector<std::string_view>& names);

// "--port must be <expectation>, not 'x'."
Error wrong_value(const Given& given, std::string_view expectation);

// Bindings.

Binding toggle(bool& target);
Binding toggle(std::optional<bool>& target);
Binding inverse_toggle(bool& target);  // For --disable-x.
Binding text(std::string& target, std::string_view placeholder = "TEXT");
Binding texts(std::vector<std::string>& target, std::string_view placeholder = "TEXT");
Binding number(double& target, double min, double max);
Binding seconds(Duration& target, double min = 0);
Binding object(json::object& target);
Binding config_file();

// A JSON object whose keys are bound like flags. Any other key is refused.
Binding fields(std::vector<std::pair<std::string_view, Binding>> members);

// Accepted with one line in the log. `reason` is empty or a sentence.
Binding no_effect(Shape shape, std::string_view reason = {});
// Refused, unless it is false, empty or `neutral`.
Binding unsupported(Shape shape, std::string_view reason = {}, std::string_view neutral = {});

namespace detail {

Binding integer(std::string default_text, int64_t min, int64_t max,
                std::function<void(int64_t)> store);
Binding choice(std::string_view default_text, std::vector<std::string_view> names,
               std::function<void(size_t)> store);

template <typename T>
constexpr int64_t kLargest = static_cast<int64_t>(
    std::min<uint64_t>(std::numeric_limits<T>::max(), std::numeric_limits<int64_t>::max()));

}  // namespace detail

template <typename T>
Binding integer(T& target, int64_t min, int64_t max = detail::kLargest<T>) {
  return detail::integer(std::to_string(target), min, max,
                         [&target](int64_t value) { target = static_cast<T>(value); });
}

template <typename T>
Binding integer(std::optional<T>& target, int64_t min, int64_t max = detail::kLargest<T>) {
  return detail::integer({}, min, max,
                         [&target](int64_t value) { target = static_cast<T>(value); });
}

template <typename T>
Binding choice(T& target,
               const std::vector<std::pair<std::string_view, std::type_identity_t<T>>>& choices) {
  std::vector<std::string_view> names;
  std::string_view current;
  for (const auto& [name, value] : choices) {
    names.push_back(name);
    if (current.empty() && value == target) current = name;
  }
  return detail::choice(current, std::move(names),
                        [&target, choices](size_t index) { target = choices[index].second; });
}

// Stores the name itself.
Binding one_of(std::string& target, const std::vector<std::string_view>& names);

}  // namespace relight::options
