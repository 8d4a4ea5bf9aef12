// BERT, RoBERTa and XLM-RoBERTa, as encoders.

#include "worker/models/attention.h"
#include "worker/models/feed_forward.h"

namespace relight::models {
namespace {

constexpr backend::Join kPostNorm{.normalize_residual = true};

std::string layer_name(const std::string& root, int64_t index) {
  return fmt::format("{}encoder.layer.{}.", root, index);
}

// BERT normalises after each block. Here that norm opens the next layer, as in a decoder.
backend::Norm load_norm_before(Loader& load, const std::string& root, int64_t index) {
  return load.norm(
      index == 0 ? root + "embeddings.LayerNorm" : layer_name(root, index - 1) + "output.LayerNorm",
      NormKind::kLayer);
}

Projection dense(std::string module, int64_t outputs, int64_t inputs) {
  return {std::move(module), outputs, inputs, /*has_bias=*/true};
}

AttentionTensors attention_tensors(const std::string& module, int64_t hidden) {
  return {.module = module,
          .query = dense(module + ".self.query", hidden, hidden),
          .key = dense(module + ".self.key", hidden, hidden),
          .value = dense(module + ".self.value", hidden, hidden),
          .output = dense(module + ".output.dense", hidden, hidden)};
}

MlpTensors mlp_tensors(const std::string& layer, int64_t hidden, int64_t wide) {
  return {.up = dense(layer + "intermediate.dense", wide, hidden),
          .down = dense(layer + "output.dense", hidden, wide)};
}

class BertLayer final : public Layer {
 public:
  BertLayer(Loader& load, int32_t index, const std::string& layer, const backend::Norm& input_norm)
      : input_norm_(input_norm),
        attention_(load, index, attention_tensors(layer + "attention", load.config().hidden_size)),
        attention_norm_(load.norm(layer + "attention.output.LayerNorm", NormKind::kLayer)),
        mlp_(load_mlp(
            load, mlp_tensors(layer, load.config().hidden_size, load.config().intermediate_size))) {
  }

  void forward(const Operations& ops, Stream stream) const override {
    ops.rows.add_norm(stream.hidden, stream.residual, input_norm_, kPostNorm);
    attention_.forward(ops, stream);
    ops.rows.add_norm(stream.hidden, stream.residual, attention_norm_, kPostNorm);
    mlp_->forward(ops, stream.hidden);
  }

 private:
  backend::Norm input_norm_;
  SelfAttention attention_;
  backend::Norm attention_norm_;
  std::unique_ptr<FeedForward> mlp_;
};

}  // namespace

Network load_bert(Loader& load) {
  const std::string root = load.find_root({"", "bert.", "roberta."}, "embeddings");
  const std::string embeddings = root + "embeddings.";
  for (const std::string& unused :
       {root + "pooler", embeddings + "position_ids", std::string("cls")}) {
    load.ignore(unused);
  }
  Network network;
  load_vocabulary(load, embeddings + "word_embeddings", "lm_head", network);
  if (load.is_first_stage()) {
    // Every token is of the first type.
    network.positions = load.position_table(embeddings + "position_embeddings",
                                            embeddings + "token_type_embeddings");
  }
  network.layers = load_layers(load, [&](int32_t index) {
    return std::make_unique<BertLayer>(load, index, layer_name(root, index),
                                       load_norm_before(load, root, index));
  });
  if (load.is_last_stage()) {
    network.final_norm = load_norm_before(load, root, load.stage_layers().end);
  }
  return network;
}

}  // namespace relight::models
