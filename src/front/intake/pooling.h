#pragma once

// The checks of a request that embeds, classifies or scores, and what is done to its outputs.

#include <cstdint>
#include <vector>

#include "common/base/result.h"
#include "common/base/tensors/vector_math.h"
#include "front/deployment/served_model.h"
#include "front/request/request.h"

namespace relight::engine {

// From what a worker gives to what a request asked for.
struct OutputShape {
  int32_t width = 0;      // Of what the worker gives, for a text or for each token.
  int32_t activated = 0;  // So much of it is given to the activation...
  int32_t kept = 0;       // ...and so much of that is kept.
  VectorFunction activation = VectorFunction::kIdentity;
  bool for_each_token = false;

  int64_t floats(int64_t tokens) const { return for_each_token ? tokens * kept : kept; }
  std::vector<float> apply(std::vector<float> pooled) const;
};

// It fails if the model is not one for the request's task.
Result<OutputShape> plan_output(const Request& request, const ServedModel& model);

}  // namespace relight::engine
