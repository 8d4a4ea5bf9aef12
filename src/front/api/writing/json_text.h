#pragma once

// Replies are written straight to text. A tree of values would take several times the memory of a
// reply with logprobs, and an allocation for each member of each streamed chunk.

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json.h"

namespace relight::api {

// An object or array whose text is complete after every addition.
class JsonText {
 public:
  // A call's arguments as the model spelled them, on one line. Empty unless they are an object,
  // which those of a call that was cut short are not.
  static JsonText of_arguments(std::string_view arguments);

  const std::string& text() const { return text_; }
  std::string take() { return std::move(text_); }
  bool empty() const { return text_.size() == 2; }

 protected:
  explicit JsonText(std::string_view brackets) : text_(brackets) {}

  template <typename T>
  void append(std::optional<std::string_view> key, const T& value) {
    const char closer = open(key);
    write(value);
    text_ += closer;
  }

 private:
  char open(std::optional<std::string_view> key);

  template <typename T>
  void write(const T& value) {
    if constexpr (std::derived_from<T, JsonText>) {
      text_ += value.text();
    } else if constexpr (std::same_as<T, std::nullptr_t>) {
      text_ += "null";
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      append_json_string(text_, value);
    } else {
      append_json(text_, value);
    }
  }

  template <typename T>
  void write(const std::optional<T>& value) {
    value ? write(*value) : write(nullptr);
  }

  template <typename T>
  void write(const std::vector<T>& items) {
    text_ += '[';
    for (const T& item : items) {
      if (&item != items.data()) text_ += ',';
      write(item);
    }
    text_ += ']';
  }

  std::string text_;
};

class Object : public JsonText {
 public:
  Object() : JsonText("{}") {}

  template <typename T>
  Object& add(std::string_view key, const T& value) {
    append(key, value);
    return *this;
  }
};

class Array : public JsonText {
 public:
  Array() : JsonText("[]") {}

  template <typename T>
  Array& add(const T& value) {
    append(std::nullopt, value);
    return *this;
  }
};

// Written as null if the text is empty.
std::optional<std::string_view> unless_empty(std::string_view text);

// One server-sent event, unnamed or named.
void append_event(std::string& out, std::string_view data);
void append_event(std::string& out, std::string_view name, std::string_view data);

}  // namespace relight::api
