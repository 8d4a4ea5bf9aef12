#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/json.h"

namespace relight::text {

inline constexpr std::string_view kAnyText = "/(?s:.*)/";
// Even those that are no UTF-8. A complement that ends with this is plainly empty once the rest has
// matched, where llguidance would otherwise search every length that a string may have.
inline constexpr std::string_view kAnyBytes = R"(~/[^\s\S]/)";

// An expression for a terminal: the texts that hold none of `parts`.
std::string lark_without(std::span<const std::string_view> parts);

// Writes a format's markup in Lark. A grammar's strings never match special tokens, so a marker
// that is one is written as its id.
class Markers {
 public:
  // How free text is ended by some markup: the text may not hold `guard`, its terminal ends with
  // `lead`, and the atoms of `rest` follow. So the markup is found at the end, and nowhere before.
  struct Ending {
    std::string_view guard;
    std::string lead;
    std::string rest;
  };

  // The id of each marker that is a special token.
  explicit Markers(json::object special_tokens) : special_tokens_(std::move(special_tokens)) {}

  // Atoms of a rule, with `name` for $NAME and the atom `id` for $ID.
  std::string atoms(std::string_view markup, std::string_view name = {},
                    std::string_view id = {}) const;
  Ending ending(std::string_view markup) const;

  const json::object& special_tokens() const { return special_tokens_; }

 private:
  std::string_view first_special(std::string_view markup) const;

  json::object special_tokens_;
};

}  // namespace relight::text
