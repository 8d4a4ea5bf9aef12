#pragma once

// For formats that write every argument as bare text, and leave its type to the tool's schema.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "front/text/reply_parser.h"

namespace relight::text {

// The types, besides a string, that a parameter may have.
struct ParameterType {
  uint32_t kinds = 0;  // A bit for each json::kind.

  bool is_only_text() const { return kinds == 0; }
  // As JSON or Python spells it, if that gives one of these types; otherwise it is a string.
  json::value read(std::string_view text) const;
};

class ParameterTypes {
 public:
  explicit ParameterTypes(const std::vector<Tool>& tools);

  // An unknown parameter is text.
  ParameterType find(const std::string& tool, const std::string& parameter) const;

 private:
  std::map<std::string, std::map<std::string, ParameterType>> tools_;
};

}  // namespace relight::text
