#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/result.h"
#include "front/text/bridge/bridge.h"
#include "front/text/grammars/schema/shape.h"

namespace relight::text::schema {

// Writes strings as expressions for terminals. Each character has one spelling, the one that
// JSON.stringify gives it, so that no escape gets a forbidden key or value past a grammar.
class StringSpeller {
 public:
  static std::string literal(std::string_view text);
  // As many of a pattern as the shape's strings have characters.
  static std::string repeat(std::string_view character, const Shape& shape);

  // Nothing if no string has this shape.
  Result<std::optional<std::string>> spell(const Shape& shape);
  // Likewise, but with no quotes or escapes, and so only the strings that hold none of `without`.
  Result<std::optional<std::string>> spell_bare(const Shape& shape,
                                                std::span<const std::string_view> without);
  // It asks nothing of `shape.strings.only`.
  Result<bool> fits(std::string_view text, const Shape& shape);
  Result<bool> matches(std::string_view text, std::string_view pattern);

 private:
  Result<std::string> terminal_of(std::string_view pattern,
                                  bridge::Subject subject = bridge::Subject::kJsonString);
  Result<bool> can_match(const std::string& body);

  std::map<std::pair<std::string_view, bridge::Subject>, std::string> terminals_;
  std::map<std::string, bool> can_match_;
};

}  // namespace relight::text::schema
