#pragma once

// Multi-token prediction: a head that was trained with the model, and lies in its checkpoint.

#include <memory>
#include <string>

#include "worker/models/drafts/head.h"

namespace relight::models {

// What a family's file knows of its head. The tokens' table and the output matrix are the model's.
// Of several heads only the first is used, again and again.
struct MtpParts {
  backend::Norm token_norm;
  backend::Norm state_norm;
  std::string projection;  // From those two norms' outputs, end to end, to the layers' input.
  Layers layers;
  size_t storing_layers = 1;  // None after these has a cache.
  backend::Norm final_norm;
};

std::unique_ptr<Drafter> load_mtp_head(Loader& load, MtpParts parts, const Trunk& trunk);

}  // namespace relight::models
