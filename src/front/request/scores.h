#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/tensors/vector_math.h"
#include "front/request/reply.h"

namespace relight::engine {

// What a reader needs to make sense of a model's pooled outputs.
struct PoolingInfo {
  std::vector<std::string> labels;  // Empty unless it classifies.
  bool for_each_token = false;
  Similarity similarity = Similarity::kCosine;

  // As vLLM names it.
  std::string task() const {
    return std::string(for_each_token ? "token_" : "") + (labels.empty() ? "embed" : "classify");
  }
};

// A score for each document, from all the choices of a kScore request with that many queries. A
// classifier has scored each pair. An embedder has a choice for each text, and those are compared.
std::vector<float> scores_of(const PoolingInfo& model, int32_t queries, int32_t token_width,
                             std::span<const Delta> choices);

}  // namespace relight::engine
