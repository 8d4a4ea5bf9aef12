#pragma once

// Lenient reads of JSON whose shape is not ours to insist on.

#include <string_view>

#include "common/base/json.h"

namespace relight::text {

// Null if the key is absent, or `value` is no object.
inline const json::value& field(const json::object& object, std::string_view key) {
  static const json::value null;
  const json::value* found = object.if_contains(key);
  return found != nullptr ? *found : null;
}
inline const json::value& field(const json::value& value, std::string_view key) {
  static const json::object empty;
  return field(value.is_object() ? value.get_object() : empty, key);
}

// Empty if `value` is of another type.
inline std::string_view string_or_empty(const json::value& value) {
  return value.is_string() ? std::string_view(value.get_string()) : std::string_view();
}
inline const json::array& array_or_empty(const json::value& value) {
  static const json::array empty;
  return value.is_array() ? value.get_array() : empty;
}

inline bool bool_or(const json::value& value, bool otherwise) {
  return value.is_bool() ? value.get_bool() : otherwise;
}

}  // namespace relight::text
