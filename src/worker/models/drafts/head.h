#pragma once

#include <memory>

#include "worker/models/drafts/drafter.h"
#include "worker/models/drafts/taps.h"
#include "worker/models/network.h"

namespace relight::models {

// What a head takes from the model. In a survey or a check, no handle in it has data.
struct Trunk {
  const Network& network;
  Activations output;  // After the final norm.
  const Taps& taps;
};

// What MTP and EAGLE-3 have in common: layers over a token and a hidden state, whose output is the
// hidden state for the next guess.
class DraftHead : public Drafter {
 public:
  void absorb(const Operations& ops) const final;
  void propose(const Operations& ops, Origins origins) const final;

 protected:
  explicit DraftHead(Loader& load);

  // Turns what the model's pass left into `features_`.
  virtual void read_trunk(const Operations& /*ops*/) const {}
  // Sets `stream_` up for the layers, from the batch's tokens and a hidden state for each row.
  virtual void enter(const Operations& ops, Activations states) const = 0;

  const Stream stream_;
  const Activations joined_;  // Twice as wide: a token's part, and then a hidden state's.
  Activations features_;      // For each row of the model's batch.
  Activations carried_;       // For each row of the head's last.

  Layers layers_;
  size_t storing_layers_ = 0;  // None after these has a cache.
  backend::Norm final_norm_;
  backend::Head head_;

 private:
  const Activations picked_;
};

}  // namespace relight::models
