#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/options/flag.h"

namespace relight::options {

// Finds a flag by any of the ways to spell it.
class FlagIndex {
 public:
  struct Match {
    const Flag* flag = nullptr;
    bool negated = false;  // --no-x, or --disable-x for --enable-x and the reverse.

    bool operator==(const Match&) const = default;
  };

  explicit FlagIndex(const Syntax& syntax);

  // `spelling` has its dashes, and may have underscores for hyphens.
  std::optional<Match> find_exact(std::string_view spelling) const;
  // Also by a unique prefix. `place` follows the spelling in an error: " in serve.yaml".
  Result<Match> find(std::string_view spelling, std::string_view place) const;

  const std::vector<const Flag*>& positionals() const { return positionals_; }
  const std::map<std::string, const Flag*, std::less<>>& variables() const { return variables_; }

 private:
  void add(std::string_view name, const Flag& flag);
  void add_negations(std::string_view name, const Flag& flag);

  std::map<std::string, Match, std::less<>> spellings_;
  std::vector<std::string_view> long_names_;  // As the rows have them, in their order.
  std::vector<const Flag*> positionals_;
  std::map<std::string, const Flag*, std::less<>> variables_;
};

}  // namespace relight::options
