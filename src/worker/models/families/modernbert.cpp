// ModernBERT: an encoder with RoPE, gated MLPs, norms before its blocks and mostly local attention.

#include <fmt/format.h>

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

void read_modernbert_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_outline(fields, config);
  config.is_encoder = true;
  config.pooler.modes = {Pooling::kFirst};
}

VectorFunction read_modernbert_function(const Fields& fields) {
  const std::string name = fields.text("classifier_activation", "gelu");
  if (name == "silu") return VectorFunction::kSilu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return VectorFunction::kGeluTanh;
  if (name != "gelu") fields.reject("classifier_activation", "Relight supports GELU and SiLU");
  return VectorFunction::kGelu;
}

void add_modernbert_head(const Fields& fields, checkpoint::ModelConfig& config) {
  checkpoint::PoolerConfig& pooler = config.pooler;
  const std::string pooling = fields.text("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean")
    fields.reject("classifier_pooling", "it is cls or mean");
  if (pooling == "mean" && !pooler.is_for_each_token()) pooler.modes = {Pooling::kMean};
  pooler.head = {{.module = "head.dense",
                  .outputs = config.hidden_size,
                  .function = read_modernbert_function(fields)},
                 {.kind = checkpoint::HeadLayer::kLayerNorm,
                  .module = "head.norm",
                  .epsilon = static_cast<float>(fields.positive("norm_eps"))},
                 {.module = "classifier", .outputs = pooler.width(config.hidden_size)}};
}

AttentionConfig read_modernbert_attention(const Loader& load, const std::string& type) {
  const Fields& fields = load.fields();
  const bool slides = type == "sliding_attention";
  AttentionConfig attention = read_heads(load);
  attention.window = slides ? fields.size("local_attention") / 2 + 1 : 0;
  const Fields own = fields.object("rope_parameters").object(type);
  attention.rope = checkpoint::read_rope_config(
      fields, fields.is_set("rope_scaling") ? fields.object("rope_scaling") : own,
      attention.head_size,
      own.positive("rope_theta",
                   fields.positive(slides ? "local_rope_theta" : "global_rope_theta")));
  return attention;
}

// The first layer has no norm before its attention. The embedding's stands there, and the stream
// goes on from its output.
Network load_modernbert(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms{fields.flag("norm_bias") ? NormKind::kLayer : NormKind::kUnbiasedLayer,
                        static_cast<float>(fields.positive("norm_eps"))};
  const int64_t hidden = load.config().hidden_size;
  const int64_t wide = fields.size("intermediate_size");
  const int32_t period = fields.size("global_attn_every_n_layers");
  const std::vector<std::string> types = read_layer_types(
      load, {"full_attention", "sliding_attention"}, [&](int32_t i) -> std::string_view {
        return i % period == 0 ? "full_attention" : "sliding_attention";
      });
  const std::string root = load.find_root({"", "model."}, "embeddings");
  for (const char* head : {"head", "classifier", "decoder"}) load.ignore(head);
  Network network;
  load_vocabulary(load, {.tokens = root + "embeddings.tok_embeddings"}, network);
  network.layers = load_layers(load, [&](int32_t index) {
    const LayerName layer{index, fmt::format("{}layers.{}.", root, index)};
    const bool attention_bias = fields.flag("attention_bias");
    const bool mlp_bias = fields.flag("mlp_bias");
    const AttentionTensors attention =
        fused_attention(read_modernbert_attention(load, types[index]), layer + "attn",
                        {layer + "attn.Wqkv", 3 * hidden, hidden, attention_bias},
                        {layer + "attn.Wo", hidden, hidden, attention_bias});
    const MlpTensors mlp = fused_mlp({layer + "mlp.Wi", 2 * wide, hidden, mlp_bias},
                                     {layer + "mlp.Wo", hidden, wide, mlp_bias});
    return make_layer(
        layer,
        {.mixer = {load.norm(index == 0 ? root + "embeddings.norm" : layer + "attn_norm", norms),
                   load_attention(load, index, attention)},
         .feed_forward = {load.norm(layer + "mlp_norm", norms),
                          load_mlp(load, mlp, read_activation(load, "hidden_activation", "gelu"))},
         .normalizes_input = index == 0});
  });
  if (load.is_last_stage()) network.final_norm = load.norm(root + "final_norm", norms);
  return network;
}

}  // namespace

Families modernbert_families() {
  return {
      {.headless = {"ModernBertModel", "ModernBertForMaskedLM"},
       .defaults = R"({"norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": 3,
                           "global_rope_theta": 160000, "local_rope_theta": 10000,
                           "max_position_embeddings": 8192})",
       .outline = read_modernbert_outline,
       .classifier = add_modernbert_head,
       .load = load_modernbert}};
}

}  // namespace relight::models
