#pragma once

// Members of the hub's replies. One that is absent or of another type reads as empty, or -1.

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace relight::hub {

inline std::string text_field(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

inline int64_t integer_field(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  return value != nullptr && value->is_int64() ? value->get_int64() : -1;
}

inline json::object object_field(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  return value != nullptr && value->is_object() ? value->get_object() : json::object();
}

}  // namespace relight::hub
