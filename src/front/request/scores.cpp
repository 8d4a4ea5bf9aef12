#include "front/request/scores.h"

#include <algorithm>
#include <cmath>

namespace relight::engine {
namespace {

// Each token of the query finds its best match in the document, as in ColBERT.
float late_interaction(std::span<const float> query, std::span<const float> document,
                       size_t width) {
  float sum = 0;
  for (; !query.empty(); query = query.subspan(width)) {
    float best = -INFINITY;
    for (size_t first = 0; first < document.size(); first += width) {
      best = std::max(best, dot_product(query.first(width), document.subspan(first)));
    }
    sum += best;
  }
  return sum;
}

}  // namespace

std::vector<float> scores_of(const PoolingInfo& model, int32_t queries, int32_t token_width,
                             std::span<const Delta> choices) {
  std::vector<float> scores;
  if (!model.labels.empty()) {
    for (const Delta& pair : choices) scores.push_back(pair.embedding.front());
    return scores;
  }
  for (const Delta& document : choices.subspan(queries)) {
    const std::vector<float>& query = choices[queries == 1 ? 0 : scores.size()].embedding;
    scores.push_back(token_width > 0 ? late_interaction(query, document.embedding, token_width)
                                     : similarity_of(model.similarity, query, document.embedding));
  }
  return scores;
}

}  // namespace relight::engine
