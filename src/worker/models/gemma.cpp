// Gemma 2, and the language model of Gemma 3.

#include "worker/models/decoder.h"

namespace relight::models {
namespace {

constexpr NormKind kNorm = NormKind::kRmsPlusOne;

class GemmaLayer final : public Layer {
 public:
  GemmaLayer(Loader& load, const LayerName& layer)
      : before_attention_(load.norm(layer + "input_layernorm", kNorm)),
        attention_(load, layer.index,
                   load.config().architecture == checkpoint::Architecture::kGemma3
                       ? normalized_attention(load, layer + "self_attn", kNorm)
                       : separate_attention(load.config(), layer + "self_attn")),
        after_attention_(load.norm(layer + "post_attention_layernorm", kNorm)),
        before_mlp_(load.norm(layer + "pre_feedforward_layernorm", kNorm)),
        mlp_(load_mlp(load,
                      separate_mlp(load.config(), layer + "mlp", load.config().intermediate_size))),
        after_mlp_(load.norm(layer + "post_feedforward_layernorm", kNorm)) {}

  void forward(const Operations& ops, Stream stream) const override {
    ops.rows.add_norm(stream.hidden, stream.residual, before_attention_, {});
    attention_.forward(ops, stream);
    ops.rows.norm(stream.hidden, after_attention_);
    ops.rows.add_norm(stream.hidden, stream.residual, before_mlp_, {});
    mlp_->forward(ops, stream.hidden);
    ops.rows.norm(stream.hidden, after_mlp_);
  }

 private:
  backend::Norm before_attention_;
  SelfAttention attention_;
  backend::Norm after_attention_;
  backend::Norm before_mlp_;
  std::unique_ptr<FeedForward> mlp_;
  backend::Norm after_mlp_;
};

}  // namespace

Network load_gemma(Loader& load) {
  for (const std::string vision : {"vision_tower", "multi_modal_projector"}) {
    load.ignore(vision);
    load.ignore("model." + vision);
  }
  return load_decoder(
      load, [&](const LayerName& layer) { return std::make_unique<GemmaLayer>(load, layer); },
      kNorm);
}

}  // namespace relight::models
