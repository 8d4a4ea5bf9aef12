#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "front/text/grammars/schema/shape.h"

namespace relight::text::schema {

// Writes strings as expressions for terminals. Each character has one spelling, the one that
// JSON.stringify gives it, so that no escape gets a forbidden key or value past a grammar.
class StringSpeller {
 public:
  static std::string literal(std::string_view text);

  // Nothing if no string has this shape.
  Result<std::optional<std::string>> spell(const Shape& shape);
  // It asks nothing of `shape.strings.only`.
  Result<bool> fits(std::string_view text, const Shape& shape);
  Result<bool> matches(std::string_view text, std::string_view pattern);

 private:
  Result<std::string> terminal_of(std::string_view pattern);
  Result<bool> can_match(const std::string& body);

  std::map<std::string_view, std::string> terminals_;
  std::map<std::string, bool> can_match_;
};

}  // namespace relight::text::schema
