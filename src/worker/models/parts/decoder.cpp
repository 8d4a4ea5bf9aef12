#include "worker/models/parts/decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "worker/models/family.h"

namespace relight::models {
namespace {

class ResidualLayer final : public Layer {
 public:
  ResidualLayer(Branches branches, bool is_first)
      : branches_(std::move(branches)), input_join_(branches_.join) {
    if (is_first) input_join_.branch_scale = 1;  // Its input is the embedding, and no branch.
    input_join_.sum_scale = branches_.input_scale;
    input_join_.normalize_residual |= branches_.normalizes_input;
  }

  void forward(const Operations& ops, Stream stream) const override {
    backend::Join join = input_join_;
    for (const Branch* branch : {&branches_.mixer, &branches_.feed_forward}) {
      if (branch->block == nullptr) continue;
      ops.rows.add_norm(stream.hidden, stream.residual, branch->before, join);
      branch->block->forward(ops, stream);
      if (branch->after.scale) ops.rows.norm(stream.hidden, branch->after);
      join = branches_.join;
    }
  }

  void store(const Operations& ops, Stream stream) const override {
    const Branch& mixer = branches_.mixer;
    if (mixer.block == nullptr) return;
    ops.rows.add_norm(stream.hidden, stream.residual, mixer.before, input_join_);
    mixer.block->store(ops, stream);
  }

  backend::Join input_join() const override { return input_join_; }

 private:
  Branches branches_;
  backend::Join input_join_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const LayerName& layer, Branches branches) {
  return std::make_unique<ResidualLayer>(std::move(branches), layer.index == 0);
}

std::unique_ptr<Layer> load_llama_layer(Loader& load, const LayerName& layer, NormStyle norms,
                                        std::unique_ptr<Block> mixer,
                                        std::unique_ptr<Block> feed_forward, backend::Join join) {
  return make_layer(layer,
                    {.mixer = {load.norm(layer + "input_layernorm", norms), std::move(mixer)},
                     .feed_forward = {load.norm(layer + "post_attention_layernorm", norms),
                                      std::move(feed_forward)},
                     .join = join});
}

NormStyle read_norms(const Loader& load, NormKind kind) {
  return {kind, static_cast<float>(load.fields().positive("rms_norm_eps", 1e-6))};
}

std::vector<std::string> read_layer_types(const Loader& load,
                                          std::initializer_list<std::string_view> known,
                                          FunctionRef<std::string_view(int32_t)> rule) {
  const Fields& fields = load.fields();
  const int32_t layers = load.config().layers;
  std::vector<std::string> types = fields.texts("layer_types");
  if (types.empty()) {
    for (int32_t layer = 0; layer < layers; ++layer) types.emplace_back(rule(layer));
  }
  if (std::ssize(types) != layers) {
    fields.reject("layer_types", fmt::format("there are {} layers", layers));
    types.resize(layers);
  }
  for (std::string& type : types) {
    // As transformers 4 spelled them.
    if (type == "attention") type = "full_attention";
    if (type == "mamba") type = "linear_attention";
    if (std::ranges::count(known, type) > 0) continue;
    fields.reject("layer_types", fmt::format("Relight does not support {} in this model", type));
  }
  return types;
}

Network load_decoder(Loader& load, NormStyle norms,
                     FunctionRef<std::unique_ptr<Layer>(const LayerName&)> load_layer,
                     DecoderNames names) {
  const Fields& fields = load.fields();
  if (!load.config().is_encoder && !fields.flag("is_causal", true)) {
    fields.reject("is_causal", "Relight's decoders are causal");
  }
  const std::string root =
      load.find_root({"model.", "", "language_model.model.", "model.language_model.",
                      "language_model.", "backbone.", "model.text_model."},
                     names.tokens);
  load.ignore(root + "rotary_emb");
  Network network;
  load_vocabulary(
      load,
      {.tokens = root + names.tokens,
       .head = load.has("language_model.lm_head") ? "language_model.lm_head" : "lm_head"},
      network);
  network.layers = load_layers(load, [&](int32_t index) {
    return load_layer({index, fmt::format("{}{}.{}.", root, names.layers, index), root});
  });
  // Layers that predict further tokens are numbered on from the last.
  for (const char* key : {"num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules"}) {
    for (int32_t i = fields.integer(key, 0, kMostLayers, 0) - 1; i >= 0; --i) {
      load.ignore(fmt::format("{}{}.{}", root, names.layers, load.config().layers + i));
    }
  }
  if (load.is_last_stage()) network.final_norm = load.norm(root + names.final_norm, norms);
  return network;
}

}  // namespace relight::models
