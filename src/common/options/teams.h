#pragma once

// API keys, and the teams that hold them.

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/options/flag.h"
#include "common/options/settings.h"

namespace relight::options {

// An empty value is kept as an empty key, whatever it came from, so that a server can refuse it.
Binding api_keys(std::vector<std::string>& target);
Binding teams(std::vector<Team>& target);

// Adds the teams' keys to `api_keys`.
Result<void> finish_teams(HttpSettings& http);

// Everyone who may call: the teams, then one for each other key, or else one with no key.
std::vector<Team> all_teams(const HttpSettings& http);

// Of a team's name, or of a key that has no team. It is never 0.
uint64_t identity_of(const Team& team);

}  // namespace relight::options
