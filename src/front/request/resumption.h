#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/base/sampling.h"
#include "front/request/reply.h"

namespace relight::engine {

struct ChoiceSoFar {
  std::vector<Token> tokens;
  int32_t cached_tokens = 0;
  bool finished = false;
};

// How far an earlier front's engine got with a request. The next reports only what comes after.
struct Resumption {
  explicit Resumption(const Accepted& accepted)
      : seeds(accepted.seeds), adapter(accepted.adapter) {}

  void add(const Delta& delta) {
    ChoiceSoFar& choice = choices[delta.index];
    for (const ScoredToken& scored : delta.tokens) choice.tokens.push_back(scored.token);
    choice.cached_tokens += delta.cached_tokens;
    choice.finished = delta.finish.has_value();
    if (delta.standing) standing = delta.standing;
  }

  std::vector<uint64_t> seeds;  // Of each prompt.
  int32_t adapter = 0;          // Its id, since the name may have passed to another.
  std::map<int32_t, ChoiceSoFar> choices;
  std::optional<Standing> standing;
};

}  // namespace relight::engine
