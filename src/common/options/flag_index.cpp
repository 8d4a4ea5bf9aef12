#include "common/options/flag_index.h"

#include <algorithm>

#include "common/options/words.h"

namespace relight::options {
namespace {

constexpr size_t kMostCandidatesShown = 5;

std::string with_hyphens(std::string_view spelling) {
  std::string result(spelling);
  std::ranges::replace(result, '_', '-');
  return result;
}

}  // namespace

FlagIndex::FlagIndex(const Syntax& syntax) {
  for (const FlagGroup& group : syntax.groups) {
    for (const Flag& flag : group.flags) {
      for (const std::string_view name : split(flag.names, ' ')) add(name, flag);
    }
  }
  // Afterwards, so that a derived name never hides a real one.
  for (const std::string_view name : long_names_) {
    const Flag& flag = *spellings_.find(name)->second.flag;
    if (flag.binding.shape == Shape::kSwitch) add_negations(name, flag);
  }
}

void FlagIndex::add(std::string_view name, const Flag& flag) {
  if (name.starts_with('<')) {
    positionals_.push_back(&flag);
  } else if (name.starts_with('$')) {
    variables_.emplace(name.substr(1), &flag);
  } else if (spellings_.emplace(name, Match{&flag}).second && name.starts_with("--")) {
    long_names_.push_back(name);
  }
}

void FlagIndex::add_negations(std::string_view name, const Flag& flag) {
  spellings_.emplace(fmt::format("--no-{}", name.substr(2)), Match{&flag, true});
  const bool enables = name.starts_with("--enable-");
  if (!enables && !name.starts_with("--disable-")) return;
  const std::string opposite =
      fmt::format("{}{}", enables ? "disable" : "enable", name.substr(name.find('-', 2)));
  spellings_.emplace("--" + opposite, Match{&flag, true});
  spellings_.emplace("--no-" + opposite, Match{&flag, false});
}

std::optional<FlagIndex::Match> FlagIndex::find_exact(std::string_view spelling) const {
  const auto found = spellings_.find(with_hyphens(spelling));
  if (found == spellings_.end()) return std::nullopt;
  return found->second;
}

Result<FlagIndex::Match> FlagIndex::find(std::string_view spelling, std::string_view place) const {
  if (const std::optional<Match> exact = find_exact(spelling)) return *exact;

  const std::string prefix = with_hyphens(spelling);
  std::vector<Match> matches;
  std::vector<std::string_view> names;
  if (prefix.starts_with("--") && prefix.size() > 2) {
    for (auto it = spellings_.lower_bound(prefix);
         it != spellings_.end() && it->first.starts_with(prefix); ++it) {
      if (std::ranges::find(matches, it->second) != matches.end()) continue;
      matches.push_back(it->second);
      names.push_back(it->first);
    }
  }
  if (matches.size() == 1) return matches.front();
  if (matches.empty()) {
    return configuration_error("There is no flag {}{}.{}", spelling, place,
                               suggestion(prefix, long_names_));
  }
  if (names.size() > kMostCandidatesShown) {
    names.resize(kMostCandidatesShown);
    names.emplace_back("others");
  }
  return configuration_error("{}{} could be {}; spell it out.", spelling, place,
                             join_with_or(names));
}

}  // namespace relight::options
