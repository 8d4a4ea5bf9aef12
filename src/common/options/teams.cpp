#include "common/options/teams.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "common/base/files/held_file.h"
#include "common/options/bindings.h"

namespace relight::options {
namespace {

constexpr double kSmallestShare = 0.001;
constexpr double kLargestShare = 1e6;
constexpr std::string_view kNameOfLoneKey = "key-";

// No error here quotes a value, which may be a key.
Result<Team> to_team(const Given& given, std::string_view name, const json::value& value) {
  const std::string where = fmt::format("the team '{}' in {}", name, given.name);
  const json::value* keys = value.is_object() ? value.get_object().if_contains("keys") : nullptr;
  if (keys == nullptr || !to_texts({where, *keys}) || *keys == json::array() || keys->is_null()) {
    return configuration_error(R"(Give {} its keys, as in {{"{}": {{"keys": ["KEY"]}}}}.)", where,
                               name);
  }
  const json::array listed = keys->is_array() ? keys->get_array() : json::array(1, *keys);
  if (!std::ranges::all_of(listed, [](const json::value& key) { return key.is_string(); })) {
    return configuration_error("Put the keys of {} in quotes, so that they stay text.", where);
  }
  Team team{.name = std::string(name)};
  TRY(fields({{"keys", texts(team.keys)},
              {"share", number(team.share, kSmallestShare, kLargestShare)},
              {"tokens_per_minute", integer(team.tokens_per_minute, 1)},
              {"models", texts(team.models)}})
          .assign({where, value}));
  if (value.get_object().contains("models") && team.models.empty()) {
    return configuration_error("List at least one model for {}, or leave 'models' out.", where);
  }
  return team;
}

}  // namespace

Binding api_keys(std::vector<std::string>& target) {
  Binding binding = texts(target, "KEY");
  binding.keeps_empty = true;
  binding.assign = [&target](const Given& given) -> Result<void> {
    target = TRY(to_texts(given));
    if (target.empty()) target.emplace_back();
    // A list in YAML has null where a template left an item blank.
    if (given.value.is_array() && std::ranges::count(given.value.get_array(), json::value()) > 0) {
      target.emplace_back();
    }
    return {};
  };
  return binding;
}

Binding teams(std::vector<Team>& target) {
  const auto assign = [&target](const Given& given) -> Result<void> {
    const Result<json::object> all = to_object(given);
    if (!all || all->empty()) {
      return configuration_error(R"({} must be an object such as {{"NAME": {{"keys": ["KEY"]}}}}.)",
                                 given.name);
    }
    for (const json::key_value_pair& team : *all) {
      target.push_back(TRY(to_team(given, team.key(), team.value())));
    }
    return {};
  };
  return {.shape = Shape::kObject, .placeholder = "JSON", .assign = assign, .keeps_empty = true};
}

Result<void> finish_teams(HttpSettings& http) {
  std::set<std::string_view> taken;
  for (const Team& team : http.teams) {
    if (team.name.empty() || team.name.starts_with(kNameOfLoneKey)) {
      return configuration_error("A name in --teams may not be empty, or begin with '{}'.",
                                 kNameOfLoneKey);
    }
    for (const std::string& key : team.keys) {
      if (!taken.insert(key).second) {
        return configuration_error("A key of the team '{}' is in --teams twice.", team.name);
      }
      http.api_keys.push_back(key);
    }
  }
  return {};
}

std::vector<Team> all_teams(const HttpSettings& http) {
  std::vector<Team> all = http.teams;
  std::set<std::string_view> taken;
  for (const Team& team : http.teams) taken.insert(team.keys.begin(), team.keys.end());
  int position = 0;
  for (const std::string& key : http.api_keys) {
    ++position;
    if (!taken.insert(key).second) continue;
    all.push_back({.name = fmt::format("{}{}", kNameOfLoneKey, position), .keys = {key}});
  }
  if (all.empty()) all.push_back({.name = "anonymous"});
  return all;
}

uint64_t identity_of(const Team& team) {
  const bool is_lone_key = team.name.starts_with(kNameOfLoneKey) && !team.keys.empty();
  return digest_bytes(is_lone_key ? "key " + team.keys.front() : "team " + team.name) | 1;
}

}  // namespace relight::options
