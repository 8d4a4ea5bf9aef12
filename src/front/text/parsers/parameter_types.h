#pragma once

// For formats that write every argument as bare text, and leave its type to the tool's schema. A
// grammar asks the same questions as a reader, and so writes only what is read back unchanged.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace relight::text {

class ParameterType {
 public:
  enum Kind : uint8_t {
    kString = 1,
    kNull = 2,
    kBoolean = 4,
    kInteger = 8,
    kFraction = 16,
    kArray = 32,
    kObject = 64,
  };

  ParameterType() = default;
  // `parameters` is a tool's schema, and must outlive this. A parameter with no type is a string.
  ParameterType(const json::value& parameters, std::string_view name);

  bool is_declared() const { return is_declared_; }
  bool allows(Kind kind) const { return (kinds_ & kind) != 0; }
  bool is_only_text() const { return kinds_ == kString; }

  // The JSON for `text`, with its digits as they are; or nothing, if `text` is a string.
  std::optional<std::string> read(std::string_view text) const;

 private:
  void add(const json::value& schema);
  void add_constant(const json::value& constant);

  unsigned kinds_ = kString;
  bool is_declared_ = false;
  std::vector<std::string_view> texts_;  // The strings of its enums, which may look like numbers.
};

}  // namespace relight::text
