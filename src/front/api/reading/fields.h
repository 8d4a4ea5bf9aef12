#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::engine {
class Charge;
}

namespace relight::api {

// A list of strings that may also be sent as one string.
struct Strings {
  std::vector<std::string> items;
};

// Scalars convert as loosely as vLLM's do: "16" and 16.0 are integers, and 1 and "true" are true.
std::optional<int64_t> to_integer(const json::value& value);
std::optional<double> to_number(const json::value& value);

// Fails unless it is a JSON object, of at most kMaxBodyValues values. The tree is charged for
// first.
Result<json::object> parse_body(std::string_view text, engine::Charge& charge);

// Typed access to one object of a request's body. A null is as good as absent, and unknown members
// are ignored. A fault does not interrupt the reader: the first is kept, named by its full path
// ("messages[2].role"), for `check` to return.
class Fields {
 public:
  // `source` is the text that the body was parsed from, for `source_of`.
  explicit Fields(json::object& body, std::string_view source = {});
  // An empty body that never passes `check`, and writes a JSON Schema of what is asked of it.
  Fields(json::object& empty, json::object& schema);
  Fields(const Fields&) = delete;

  Result<void> check() const;

  // T is bool, int64_t, double, std::string, Strings, std::vector<int64_t>, json::object,
  // json::array or json::value. The last three are moved out of the body.
  template <typename T>
  std::optional<T> get(std::string_view name);

  template <typename T>
  T get(std::string_view name, T fallback) {
    return get<T>(name).value_or(std::move(fallback));
  }

  template <typename T>
  T require(std::string_view name) {
    require(name);
    return get<T>(name, T{});
  }
  void require(std::string_view name);

  // Empty if absent.
  std::string one_of(std::string_view name, std::span<const std::string_view> choices);
  std::string one_of(std::string_view name, std::initializer_list<std::string_view> choices) {
    return one_of(name, std::span(choices));
  }

  // Reads a member that is an object, if it is there; or each object of a member that is a list.
  void with(std::string_view name, FunctionRef<void(Fields&)> read);
  void each(std::string_view name, FunctionRef<void(Fields&)> read);

  // Null if absent.
  const json::value* peek(std::string_view name) const;
  bool has(std::string_view name) const { return peek(name) != nullptr; }
  bool has_string(std::string_view name) const { return has(name) && peek(name)->is_string(); }

  // A member's JSON exactly as it was sent, with no number rounded. Empty if absent.
  std::string_view source_of(std::string_view name) const;

  // For fields that vLLM honours and Relight does not. False, 0 and empty values ask for nothing.
  void refuse(std::initializer_list<std::string_view> names);

  // Records "'<path>' <complaint>."
  void fail(std::string_view name, std::string_view complaint);
  std::string path_to(std::string_view name) const;

 private:
  Fields(json::object& object, const Fields& parent, std::string_view name,
         std::optional<size_t> index, json::object* schema);

  json::value* find(std::string_view name) const;
  std::string_view source() const;
  json::object* describe(std::string_view name, std::string_view schema);

  json::object& object_;
  std::string_view root_source_;
  mutable std::vector<std::string_view> item_sources_;  // In `each`, once an item asks for its own.
  json::object* schema_ = nullptr;
  const Fields* parent_ = nullptr;
  std::string_view name_;
  std::optional<size_t> index_;
  std::optional<Error> root_error_;
  std::optional<Error>& error_;
};

}  // namespace relight::api
