#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/sampling.h"
#include "front/text/constraint.h"
#include "front/text/tokenizer.h"

namespace relight::text {

namespace bridge {
struct Matcher;
}

// One sequence's place in a grammar. Use it from one thread at a time; clones are independent.
// A grammar can prove too costly part of the way through a reply: the failure is an invalid request
// that names the constraint's field, and ends that reply only.
class Matcher {
 public:
  Matcher clone() const;
  // What it took when it was compiled. A clone takes no more.
  size_t bytes() const { return bytes_; }

  // The tokens that may come next; never none. The end-of-text tokens are among them wherever the
  // reply may end, and are all that is left once it must. It takes from microseconds to, rarely,
  // tens of milliseconds, so keep it off a thread that others wait on.
  Result<TokenMask> mask();
  // Fails if the mask does not allow `token`.
  Result<void> consume(Token token);

 private:
  friend class GrammarCompiler;
  struct Free {
    void operator()(bridge::Matcher* matcher) const;
  };
  Matcher(bridge::Matcher* handle, std::string param);

  std::unique_ptr<bridge::Matcher, Free> handle_;
  std::string param_;
  size_t bytes_ = 0;
};

// It may be used from any thread, and one slow grammar delays no other. Construction is free: the
// first `compile` indexes the vocabulary.
class GrammarCompiler {
 public:
  // `vocabulary` is the model's, which may be larger or smaller than the tokenizer's.
  GrammarCompiler(Tokenizer tokenizer, int32_t vocabulary, std::vector<Token> end_of_text);
  ~GrammarCompiler();

  // Bounded in time and memory, and cached. A constraint that cannot be enforced in full is an
  // invalid request that names `constraint.param`. Owners share no entry of the cache, since a
  // quick answer would tell one what another has sent.
  Result<Matcher> compile(const Constraint& constraint, uint64_t owner = 0) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace relight::text
