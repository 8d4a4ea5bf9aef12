#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::checkpoint {

// Typed access to an object of a configuration file, in which null means absent. The first failure
// is kept for `status`, and reads that fail return something harmless, so callers check only once.
class Fields {
 public:
  static constexpr int32_t kLargest = 1 << 30;

  // Borrows `object`. `file` is what messages call it.
  Fields(const json::object& object, std::string file);

  bool has(std::string_view key) const { return find(key) != nullptr; }
  // Whether Python would take it as true.
  bool is_set(std::string_view key) const;
  std::vector<std::string> keys() const;
  json::object members() const { return object_ != nullptr ? *object_ : json::object(); }

  // Without a fallback, the key is required.
  int32_t integer(std::string_view key, int32_t least, int32_t most,
                  std::optional<int32_t> fallback = {}) const;
  int32_t size(std::string_view key, std::optional<int32_t> fallback = {}) const {
    return integer(key, 1, kLargest, fallback);
  }
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback = false) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  // Each is empty if absent. A single value stands for a list of one.
  Fields object(std::string_view key) const;
  std::vector<int32_t> indices(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<double> positives(std::string_view key) const;
  // Numbers from 0, of which any may be infinite.
  std::vector<double> limits(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  // "FILE: KEY is VALUE, but WHY."
  void reject(std::string_view key, std::string_view why) const;
  void reject_if_set(std::string_view key) const;

  Result<void> status() const;

 private:
  struct Shared {
    std::string file;
    std::optional<Error> failure;
  };

  const json::value* find(std::string_view key) const;
  template <typename T, typename Convert>
  T scalar(std::string_view key, std::optional<T> fallback, T harmless, std::string_view expected,
           Convert convert) const;
  template <typename T, typename Convert>
  std::vector<T> list(std::string_view key, std::string_view expected, Convert convert) const;

  const json::object* object_;
  std::string path_;  // Of this object in the file, with a dot at the end.
  std::shared_ptr<Shared> shared_;
};

// The JSON object that a flag was given. No text is an empty one.
Result<json::object> parse_overrides(std::string_view text, std::string_view flag);

void merge_over(json::object& base, const json::object& changes);

}  // namespace relight::checkpoint
