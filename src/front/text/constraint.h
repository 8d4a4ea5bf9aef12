#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace relight::text {

// What a reply must match.
struct Constraint {
  enum class Kind : uint8_t {
    kJsonSchema,
    kRegex,
    kChoice,
    kGrammar,  // Lark or GBNF.
    kStructuralTag,
    kComposed,  // Lark that grammars/replies.h wrote.
  };

  Kind kind = Kind::kJsonSchema;
  std::string source;  // A schema or structural tag as JSON text, a pattern, or a grammar.
  std::vector<std::string> choices;
  bool disable_any_whitespace = false;
  std::optional<std::string> whitespace_pattern;
  std::string param;  // The field that the client sent, for errors.
};

}  // namespace relight::text
