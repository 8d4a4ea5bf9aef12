#pragma once

#include <cstdint>
#include <span>

#include "common/base/sampling.h"
#include "worker/backend/operations.h"

namespace relight::models {

// A network that guesses how sequences go on. Each call runs the prepared batch.
//
// A *head* takes at each position the model's hidden state there and the token that follows, and
// guesses the token after that. A draft *model* takes only tokens, as any model does.
class Drafter {
 public:
  // Where each row of a head's batch finds its hidden state.
  struct Origins {
    bool in_model = false;  // Among the rows of the model's last batch, or else of the head's.
    std::span<const int32_t> rows;
  };

  virtual ~Drafter() = default;

  // A head stores its KV for the rows of the model's last batch, which this one has again.
  virtual void absorb(const backend::Operations& /*ops*/) const {}
  // Stores its KV, and serves the draws. A head has absorbed since the model last ran.
  virtual void propose(const backend::Operations& ops, Origins origins) const = 0;

  // If not, it draws from a list of its own, and `token_of` says what it meant.
  virtual bool has_whole_vocabulary() const { return true; }
  virtual Token token_of(Token drawn) const { return drawn; }
};

}  // namespace relight::models
