#include "common/checkpoint/configs/pooler_config.h"

#include <fmt/format.h>

#include <utility>

#include "common/checkpoint/configs/fields.h"

namespace relight::checkpoint {
namespace {

constexpr int32_t kMostLabels = 1 << 20;

// These are vLLM's keys.
TokenHead read_token_head(const Fields& fields) {
  const std::string method =
      fields.text("method", fields.flag("is_original_qwen3_reranker") ? "from_2_way_softmax" : "");
  TokenHead head{.texts = fields.texts("classifier_from_token"),
                 .tokens = fields.indices(kLabelTokensKey),
                 .is_difference = method == "from_2_way_softmax"};
  if (!head.is_difference && method != "no_post_processing") {
    fields.reject("method", "classifier_from_token needs from_2_way_softmax or no_post_processing");
  }
  if (head.is_difference && head.texts.size() != 2) {
    fields.reject("classifier_from_token", "it must name the token for no, and the one for yes");
  }
  return head;
}

int32_t count_labels(const Fields& fields, const std::optional<TokenHead>& head) {
  if (head) return head->is_difference ? 1 : static_cast<int32_t>(head->texts.size());
  const auto named = static_cast<int32_t>(fields.object("id2label").keys().size());
  return fields.integer("num_labels", 1, kMostLabels, named > 0 ? named : 2);
}

}  // namespace

Pooling PoolerConfig::on_device() const {
  if (modes.size() > 1 || modes[0] > Pooling::kAll) return Pooling::kAll;
  return skips_prompt && modes[0] != Pooling::kLast ? Pooling::kAll : modes[0];
}

int32_t PoolerConfig::width(int32_t hidden_size) const {
  if (classifies()) return static_cast<int32_t>(labels.size());
  auto width = static_cast<int32_t>(hidden_size * modes.size());
  for (const HeadLayer& layer : head) {
    if (layer.kind == HeadLayer::kDense) width = layer.outputs;
  }
  return width;
}

PoolerConfig read_pooler_config(const Fields& fields, bool classifies) {
  PoolerConfig config;
  config.matryoshka_dimensions = fields.indices("matryoshka_dimensions");
  config.matryoshka = fields.flag("is_matryoshka") || fields.is_set("matryoshka_dimensions");
  if (fields.is_set("classifier_from_token") || fields.flag("is_original_qwen3_reranker")) {
    config.token_head = read_token_head(fields);
  }
  if (classifies || config.token_head) {
    set_labels(fields, count_labels(fields, config.token_head), config);
  }
  return config;
}

void set_labels(const Fields& fields, int32_t count, PoolerConfig& config) {
  const Fields names = fields.object("id2label");
  config.labels.clear();
  for (int32_t i = 0; i < count; ++i) {
    config.labels.push_back(names.text(std::to_string(i), fmt::format("LABEL_{}", i)));
  }
  const std::string problem = fields.text("problem_type", "");
  VectorFunction function = VectorFunction::kSoftmax;
  if (count == 1 || problem == "multi_label_classification") function = VectorFunction::kSigmoid;
  if (problem == "regression") function = VectorFunction::kIdentity;
  function = read_torch_function(fields, "sbert_ce_default_activation_function", function);
  config.activation =
      read_torch_function(fields.object("sentence_transformers"), "activation_fn", function);
  config.activates = true;
}

VectorFunction read_torch_function(const Fields& fields, std::string_view key,
                                   VectorFunction fallback) {
  constexpr std::pair<std::string_view, VectorFunction> kClasses[] = {
      {".Identity", VectorFunction::kIdentity}, {".Tanh", VectorFunction::kTanh},
      {".Sigmoid", VectorFunction::kSigmoid},   {".ReLU", VectorFunction::kRelu},
      {".GELU", VectorFunction::kGelu},         {".SiLU", VectorFunction::kSilu},
      {".Softmax", VectorFunction::kSoftmax}};
  if (!fields.has(key)) return fallback;
  const std::string name = fields.text(key);
  for (const auto& [ending, function] : kClasses) {
    if (name.starts_with("torch.") && name.ends_with(ending)) return function;
  }
  fields.reject(key, "Relight has torch's Identity, Tanh, Sigmoid, ReLU, GELU, SiLU and Softmax");
  return fallback;
}

}  // namespace relight::checkpoint
