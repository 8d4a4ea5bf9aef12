#include "worker/models/parts/layer_embedding.h"

#include <cmath>
#include <numbers>

namespace relight::models {
namespace {

using backend::WeightUse;

// A layer takes its own columns of the two matrices that all layers share, and embeds the tokens
// itself if no earlier layer of its stage has, so that nothing more passes between stages. Only the
// table is sharded.
class LayerWithEmbedding final : public Layer {
 public:
  LayerWithEmbedding(Loader& load, const LayerName& layer, const LayerEmbeddingConfig& config,
                     std::unique_ptr<Layer> body)
      : body_(std::move(body)), config_(config) {
    const int32_t hidden = load.config().hidden_size;
    const int64_t all = int64_t{load.config().layers} * config.size;
    const Range mine = Range{layer.index, layer.index + 1}.scaled(config.size);
    if (layer.index == load.stage_layers().begin || layer.index == config.narrowing_layer) {
      tokens_ = load.token_table(layer.root + "embed_tokens", WeightUse::kTable);
    }
    const Projection table(layer.root + "embed_tokens_per_layer", load.config().vocabulary, all);
    table_ = load.token_table(table.inputs(mine), WeightUse::kTable);
    from_tokens_ = load.linear(
        {Projection(layer.root + "per_layer_model_projection", all, hidden).outputs(mine)});
    // Its input should first be divided by √hidden, which only changes how much epsilon counts.
    projection_norm_ =
        load.norm(layer.root + "per_layer_projection_norm", config.norms, config.size);
    projection_norm_.epsilon *= hidden;
    gate_ = load.linear({{layer + "per_layer_input_gate", config.size, hidden}});
    to_stream_ = load.linear({{layer + "per_layer_projection", hidden, config.size}});
    output_norm_ = load.norm(layer + "post_per_layer_input_norm", config.norms);

    embedded_ = load.scratch("embedded tokens", hidden);
    input_ = load.scratch("layer input", config.size);
    other_ = load.scratch("layer input's operand", config.size);
  }

  void forward(const Operations& ops, Stream stream) const override {
    body_->forward(ops, stream);
    ops.rows.add(stream.residual, stream.hidden, 1);

    // Each `embed` also clears its second operand, which is free then.
    if (tokens_ != nullptr) {
      ops.rows.embed(embedded_, stream.hidden, *tokens_, config_.token_scale);
      ops.pictures.put_views(embedded_, 0, /*adds=*/false);
    }
    ops.rows.embed(input_, other_, *table_, std::sqrt(static_cast<float>(config_.size)));
    ops.products.linear(other_, embedded_, *from_tokens_, Activation::kNone);
    ops.rows.norm(other_, projection_norm_);
    ops.rows.add(input_, other_, 1 / std::numbers::sqrt2_v<float>);

    ops.products.linear(other_, stream.residual, *gate_, config_.activation);
    ops.rows.multiply(input_, other_);
    ops.products.linear(stream.hidden, input_, *to_stream_, Activation::kNone);
    ops.rows.norm(stream.hidden, output_norm_);
  }

  backend::Join input_join() const override { return body_->input_join(); }

 private:
  std::unique_ptr<Layer> body_;
  LayerEmbeddingConfig config_;
  const backend::Weight* tokens_ = nullptr;
  const backend::Weight* table_ = nullptr;
  const backend::Weight* from_tokens_ = nullptr;
  const backend::Weight* gate_ = nullptr;
  const backend::Weight* to_stream_ = nullptr;
  backend::Norm projection_norm_;
  backend::Norm output_norm_;
  Activations embedded_;
  Activations input_;
  Activations other_;
};

}  // namespace

std::unique_ptr<Layer> with_layer_embedding(Loader& load, const LayerName& layer,
                                            const LayerEmbeddingConfig& config,
                                            std::unique_ptr<Layer> body) {
  return std::make_unique<LayerWithEmbedding>(load, layer, config, std::move(body));
}

}  // namespace relight::models
