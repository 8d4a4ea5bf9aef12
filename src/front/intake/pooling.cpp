#include "front/intake/pooling.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace relight::engine {
namespace {

using checkpoint::PoolerConfig;

Result<void> check_task(Task task, const ServedModel& model) {
  const PoolerConfig& pooler = model.config.pooler;
  const auto refuse = [](std::string_view why) { return invalid_request("model", "{}", why); };
  if (task == Task::kScore && model.generates) {
    return refuse(
        "This model is served to generate, and does not score. Serve a reranker, or an embedder "
        "with --runner pooling.");
  }
  if (task == Task::kScore && pooler.classifies() &&
      (pooler.labels.size() > 1 || pooler.is_for_each_token())) {
    return refuse("Only a classifier that gives one number for a whole text can score pairs.");
  }
  if (task == Task::kScore || task == Task::kPool) return {};
  if (task == Task::kEmbed && pooler.classifies()) {
    return refuse("This model classifies or reranks, and makes no embeddings.");
  }
  if (task == Task::kClassify && !pooler.classifies()) {
    return refuse("This model has no head to classify with.");
  }
  if (!pooler.is_for_each_token()) return {};
  return refuse("This model has an output for each token; ask /pooling or LLM.encode for them.");
}

Result<void> check_dimensions(int64_t asked, int32_t width, const PoolerConfig& pooler) {
  if (pooler.classifies())
    return invalid_request("dimensions", "A classifier takes no dimensions.");
  if (!pooler.matryoshka && pooler.cut_to == 0) {
    return invalid_request("dimensions",
                           "This model's embeddings have {} dimensions, and it was not trained to "
                           "have them shortened (Matryoshka); leave dimensions out.",
                           width);
  }
  const std::vector<int32_t>& trained = pooler.matryoshka_dimensions;
  if (!trained.empty() && std::ranges::count(trained, asked) == 0) {
    return invalid_request("dimensions", "dimensions must be one of {}, but it is {}.",
                           fmt::join(trained, ", "), asked);
  }
  if (asked >= 1 && asked <= width) return {};
  return invalid_request("dimensions", "dimensions must be from 1 to {}, but it is {}.", width,
                         asked);
}

}  // namespace

std::vector<float> OutputShape::apply(std::vector<float> pooled) const {
  std::vector<float> shaped;
  shaped.reserve(pooled.size() / width * kept);
  for (auto row = pooled.begin(); row != pooled.end(); row += width) {
    apply_function(activation, std::span(row, activated));
    shaped.insert(shaped.end(), row, row + kept);
  }
  return shaped;
}

Result<OutputShape> plan_output(const Request& request, const ServedModel& model) {
  TRY(check_task(request.task, model));
  const PoolerConfig& pooler = model.config.pooler;
  const int32_t width = pooler.width(model.config.hidden_size);
  const bool activates = request.pooling.use_activation.value_or(pooler.activates);
  OutputShape shape{.width = width,
                    .activated = width,
                    .kept = pooler.cut_to > 0 ? std::min(pooler.cut_to, width) : width,
                    .activation = activates ? pooler.activation : VectorFunction::kIdentity,
                    .for_each_token = pooler.is_for_each_token()};
  if (const std::optional<int64_t> asked = request.pooling.dimensions) {
    if (*asked != width) TRY(check_dimensions(*asked, width, pooler));
    shape.activated = shape.kept = static_cast<int32_t>(*asked);
  }
  return shape;
}

}  // namespace relight::engine
