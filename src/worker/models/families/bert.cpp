// BERT, RoBERTa and XLM-RoBERTa, as encoders.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

void read_bert_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_outline(fields, config);
  config.is_encoder = true;
  config.embedding.pooling = Pooling::kFirst;
  config.learned_positions = fields.size("max_position_embeddings");
  if (fields.text("position_embedding_type", "absolute") != "absolute") {
    fields.reject("position_embedding_type", "Relight's encoders have absolute positions");
  }
  fields.reject_if_set("is_decoder");
}

// RoBERTa's table of positions starts with rows that are never used.
void read_roberta_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_bert_outline(fields, config);
  config.learned_positions -=
      fields.integer("pad_token_id", 0, config.learned_positions - 2, 1) + 1;
}

std::string bert_layer_name(const std::string& root, int32_t index) {
  return fmt::format("{}encoder.layer.{}.", root, index);
}

// BERT normalises after each block. Here that norm opens the next layer, as in a decoder.
std::string bert_norm_before(const std::string& root, int32_t index) {
  return index == 0 ? root + "embeddings.LayerNorm"
                    : bert_layer_name(root, index - 1) + "output.LayerNorm";
}

std::unique_ptr<Layer> load_bert_layer(Loader& load, const std::string& root, int32_t index,
                                       NormStyle norms) {
  const LayerName layer{index, bert_layer_name(root, index)};
  const int64_t hidden = load.config().hidden_size;
  const int64_t wide = load.fields().size("intermediate_size");
  const auto dense = [&](const char* module, int64_t outputs, int64_t inputs) {
    return Projection(layer + module, outputs, inputs, /*has_bias=*/true);
  };
  const AttentionTensors attention{.config = read_heads(load),
                                   .module = layer + "attention",
                                   .query = dense("attention.self.query", hidden, hidden),
                                   .key = dense("attention.self.key", hidden, hidden),
                                   .value = dense("attention.self.value", hidden, hidden),
                                   .output = dense("attention.output.dense", hidden, hidden)};
  const MlpTensors mlp{.up = dense("intermediate.dense", wide, hidden),
                       .down = dense("output.dense", hidden, wide)};
  return make_layer(
      layer, {.mixer = {load.norm(bert_norm_before(root, index), norms),
                        load_attention(load, index, attention)},
              .feed_forward = {load.norm(layer + "attention.output.LayerNorm", norms),
                               load_mlp(load, mlp, read_activation(load, "hidden_act", "gelu"))},
              .join = {.normalize_residual = true}});
}

Network load_bert(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms{NormKind::kLayer,
                        static_cast<float>(fields.positive("layer_norm_eps", 1e-12))};
  const std::string root = load.find_root({"", "bert.", "roberta."}, "embeddings");
  const std::string embeddings = root + "embeddings.";
  load.ignore(root + "pooler");
  load.ignore(embeddings + "position_ids");
  load.ignore("cls");
  Network network;
  load_vocabulary(load, {.tokens = embeddings + "word_embeddings"}, network);
  if (load.is_first_stage()) {
    // Every token is of the first type.
    network.positions = load.position_table(
        {.module = embeddings + "position_embeddings",
         .unused_rows = fields.size("max_position_embeddings") - load.config().learned_positions,
         .addend = embeddings + "token_type_embeddings",
         .addend_rows = fields.size("type_vocab_size", 2)});
  }
  network.layers =
      load_layers(load, [&](int32_t index) { return load_bert_layer(load, root, index, norms); });
  if (load.is_last_stage()) {
    network.final_norm = load.norm(bert_norm_before(root, load.config().layers), norms);
  }
  return network;
}

}  // namespace

Families bert_families() {
  return {{.headless = {"BertModel", "BertForMaskedLM"},
           .outline = read_bert_outline,
           .load = load_bert},
          {.headless = {"RobertaModel", "RobertaForMaskedLM", "XLMRobertaModel",
                        "XLMRobertaForMaskedLM"},
           .outline = read_roberta_outline,
           .load = load_bert}};
}

}  // namespace relight::models
