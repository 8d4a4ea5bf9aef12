#include "worker/models/drafts/eagle3.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/numeric.h"
#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

using checkpoint::ModelConfig;

constexpr size_t kMostTaps = 16;

int32_t own_tokens(const ModelConfig& head) {
  return head.fields().integer("draft_vocab_size", 1, head.vocabulary, head.vocabulary);
}

// Its attention reads a token and a hidden state side by side, which the head has normalised.
class EntryLayer final : public Layer {
 public:
  EntryLayer(std::unique_ptr<Block> attention, backend::Norm norm, std::unique_ptr<Block> mlp)
      : attention_(std::move(attention)), norm_(norm), mlp_(std::move(mlp)) {}

  void forward(const Operations& ops, Stream stream) const override {
    attention_->forward(ops, stream);
    ops.rows.add_norm(stream.hidden, stream.residual, norm_, {});
    mlp_->forward(ops, stream);
  }
  void store(const Operations& ops, Stream stream) const override {
    attention_->store(ops, stream);
  }

 private:
  std::unique_ptr<Block> attention_;
  backend::Norm norm_;
  std::unique_ptr<Block> mlp_;
};

class Eagle3Head final : public DraftHead {
 public:
  Eagle3Head(Loader& load, const ModelConfig& model, const Trunk& trunk,
             std::vector<Token> vocabulary)
      : DraftHead(load),
        norms_(read_norms(load)),
        normalizes_residual_(load.fields().flag("norm_before_residual")),
        vocabulary_(std::move(vocabulary)),
        share_(ceil_div(model.vocabulary, load.rank().count)),
        own_share_(ceil_div(own_tokens(load.config()), load.rank().count)) {
    load_features(load, model, trunk);
    load_own_layers(load);
    load_tables(load, model, trunk.network);
    final_norm_ = load.norm("norm", norms_);
    carried_ = load.fields().flag("norm_output") ? stream_.hidden : stream_.residual;
  }

  bool has_whole_vocabulary() const override { return vocabulary_.empty(); }

  // Each rank's logits begin where its share of the model's would.
  Token token_of(Token drawn) const override {
    if (vocabulary_.empty()) return drawn;
    return vocabulary_.at(drawn / share_ * own_share_ + drawn % share_);
  }

 private:
  void load_features(Loader& load, const ModelConfig& model, const Trunk& trunk) {
    const Fields& fields = load.fields();
    const int32_t hidden = load.config().hidden_size;
    taps_ = trunk.taps.all();
    if (taps_.empty()) {
      if (hidden != model.hidden_size) fields.reject("hidden_size", "the model's differs");
      load.ignore("fc");
      features_ = trunk.output;
      return;
    }
    const auto width = static_cast<int32_t>(taps_.size()) * model.hidden_size;
    if (fields.flag("fc_norm")) {
      for (size_t i = 0; i < taps_.size(); ++i) {
        tap_norms_.push_back(load.norm(fmt::format("fc_norm.{}", i), norms_, model.hidden_size));
      }
    }
    if (fields.object("eagle_config").flag("norm_before_fc", fields.flag("norm_before_fc"))) {
      if (!tap_norms_.empty()) fields.reject("fc_norm", "norm_before_fc is set too");
      all_taps_norm_ = load.norm("input_norm", norms_, width);
    } else {
      load.ignore("input_norm");
    }
    to_features_ = load.sensitive_linear({{"fc", hidden, width}});
    all_taps_ = load.scratch("all taps", width);
    features_ = load.scratch("draft's features", hidden);
  }

  void load_own_layers(Loader& load) {
    const ModelConfig& config = load.config();
    AttentionConfig attention = read_attention(load);
    const std::vector<int32_t> windows = read_windows(load, [](int32_t) { return false; });
    for (int32_t i = 0; i < config.layers; ++i) {
      // Numbered past the last, so that none leaves rows out.
      const LayerName layer{config.layers + i, i == 0 && load.has("midlayer")
                                                   ? "midlayer."
                                                   : fmt::format("layers.{}.", i)};
      const std::string module = layer + "self_attn";
      attention.window = windows[i];
      AttentionTensors tensors = load.has(module + ".q_norm")
                                     ? normalized_attention(load, attention, module, norms_)
                                     : separate_attention(load, attention, module);
      layers_.push_back(i == 0 ? load_entry_layer(load, layer, std::move(tensors))
                               : load_later_layer(load, layer, tensors));
    }
    storing_layers_ = layers_.size();
  }

  std::unique_ptr<Layer> load_entry_layer(Loader& load, const LayerName& layer,
                                          AttentionTensors tensors) {
    const int64_t inputs = int64_t{2} * load.config().hidden_size;
    for (Projection* part : {&tensors.query, &tensors.key, &tensors.value}) {
      *part = Projection(part->stored.module, part->stored.rows, inputs, part->biased);
    }
    tensors.input = joined_;
    token_norm_ = load.norm(layer + "input_layernorm", norms_);
    state_norm_ = load.norm(layer + "hidden_norm", norms_);
    auto attention = load_attention(load, layer.index, tensors);
    const backend::Norm norm = load.norm(layer + "post_attention_layernorm", norms_);
    return std::make_unique<EntryLayer>(std::move(attention), norm,
                                        load_llama_mlp(load, layer + "mlp"));
  }

  std::unique_ptr<Layer> load_later_layer(Loader& load, const LayerName& layer,
                                          const AttentionTensors& tensors) const {
    load.ignore(layer + "hidden_norm");
    auto attention = load_attention(load, layer.index, tensors);
    return load_llama_layer(load, layer, norms_, std::move(attention),
                            load_llama_mlp(load, layer + "mlp"));
  }

  // It uses the model's in place of any that it lacks.
  void load_tables(Loader& load, const ModelConfig& model, const Network& network) {
    const ModelConfig& config = load.config();
    const bool is_as_wide = config.hidden_size == model.hidden_size;
    tokens_ = is_as_wide && !load.has("embed_tokens")
                  ? network.tokens
                  : load.token_table("embed_tokens", backend::WeightUse::kTable);
    const int32_t count = own_tokens(config);
    const Projection output("lm_head", count, config.hidden_size);
    head_.weight = is_as_wide && count == model.vocabulary && !load.has("lm_head")
                       ? network.head.weight
                       : load.linear({output.outputs(share_of_vocabulary(count, load.rank()))});
  }

  void read_trunk(const Operations& ops) const override {
    if (taps_.empty()) return;
    for (int32_t i = 0; i < std::ssize(taps_); ++i) {
      const Activations values = taps_[i].values;
      if (!tap_norms_.empty()) ops.rows.norm(values, tap_norms_[i]);
      ops.rows.copy_into(all_taps_, i * values.width, values);
    }
    if (all_taps_norm_.scale) ops.rows.norm(all_taps_, all_taps_norm_);
    ops.products.linear(features_, all_taps_, *to_features_, Activation::kNone);
  }

  void enter(const Operations& ops, Activations states) const override {
    const Activations hidden = stream_.hidden;
    ops.rows.embed(hidden, stream_.residual, *tokens_, 1);
    ops.rows.norm(hidden, token_norm_);
    ops.rows.copy_into(joined_, 0, hidden);
    ops.rows.norm_into(hidden, states, state_norm_);
    ops.rows.copy_into(joined_, hidden.width, hidden);
    ops.rows.copy_into(stream_.residual, 0, normalizes_residual_ ? hidden : states);
  }

  NormStyle norms_;
  bool normalizes_residual_;
  std::vector<Token> vocabulary_;
  int32_t share_;  // Of tokens, for each rank.
  int32_t own_share_;

  std::vector<Taps::Tap> taps_;
  std::vector<backend::Norm> tap_norms_;
  backend::Norm all_taps_norm_;
  Activations all_taps_;
  const backend::Weight* to_features_ = nullptr;

  const backend::Weight* tokens_ = nullptr;
  backend::Norm token_norm_;
  backend::Norm state_norm_;
};

}  // namespace

std::optional<SpeculatorsAdvice> read_speculators_advice(const json::object& settings) {
  const json::value* config = settings.if_contains("speculators_config");
  if (config == nullptr) return std::nullopt;
  SpeculatorsAdvice advice;
  boost::system::error_code absent;
  if (const json::value* name = config->find_pointer("/verifier/name_or_path", absent)) {
    if (name->is_string()) advice.verifier = std::string_view(name->get_string());
  }
  if (const json::value* count =
          config->find_pointer("/proposal_methods/0/speculative_tokens", absent)) {
    advice.guesses = count->to_number<uint8_t>(absent);
  }
  return advice;
}

bool looks_like_eagle3(const json::object& settings) {
  const std::vector<std::string> classes = Fields(settings, "").texts("architectures");
  return settings.contains("speculators_model_type") ||
         (!classes.empty() &&
          (classes[0].find("Eagle3") != std::string::npos ||
           (classes[0] == "LlamaForCausalLM" && settings.contains("draft_vocab_size"))));
}

Result<ModelConfig> read_eagle3_config(const Folder& folder) {
  ModelConfig config = TRY(checkpoint::read_stated_config(folder));
  const Fields fields = config.fields();
  if (fields.has("speculators_model_type")) {
    if (fields.text("speculators_model_type") != "eagle3") {
      fields.reject("speculators_model_type", "Relight has only eagle3 in this format");
    }
    const json::value* layers = config.settings.if_contains("transformer_layer_config");
    if (layers == nullptr || !layers->is_object()) {
      fields.reject("transformer_layer_config", "it must describe the head's layers");
    } else {
      checkpoint::merge_over(config.settings, json::object(layers->get_object()));
      config.settings.emplace("norm_before_residual", true);
    }
  }
  if (fields.has("kv_lora_rank")) {
    fields.reject("kv_lora_rank", "Relight's EAGLE-3 has no latent attention");
  }
  read_outline(fields, config);
  config.max_length = Fields::kLargest;  // Its config often keeps the length that it trained on.
  TRY(fields.status());
  return config;
}

Result<std::vector<int32_t>> read_tapped_layers(const ModelConfig& head, const ModelConfig& model) {
  constexpr std::string_view kKey = "eagle_aux_hidden_state_layer_ids";
  const Fields fields = head.fields();
  const Fields options = fields.object("eagle_config");
  if (!options.flag("use_aux_hidden_state", true)) return std::vector<int32_t>();
  if (fields.size("target_hidden_size", head.hidden_size) != model.hidden_size) {
    fields.reject(fields.has("target_hidden_size") ? "target_hidden_size" : "hidden_size",
                  fmt::format("the model's hidden size is {}", model.hidden_size));
  }
  const Fields& holder = fields.is_set(kKey) ? fields : options;
  std::vector<int32_t> layers = holder.indices(kKey);
  if (layers.empty()) layers = {2, model.layers / 2, model.layers - 3};
  std::ranges::sort(layers);
  if (layers.front() < 0 || layers.back() > model.layers || layers.size() > kMostTaps) {
    holder.reject(kKey, fmt::format("it must name up to {} of the model's {} layers", kMostTaps,
                                    model.layers));
  }
  TRY(fields.status());
  return layers;
}

// `d2t` holds what to add to each.
Result<std::vector<Token>> read_draft_vocabulary(const ModelConfig& head,
                                                 checkpoint::TensorStore& store) {
  store.ignore("t2d");
  const int32_t count = own_tokens(head);
  std::vector<Token> tokens;
  if (count == head.vocabulary) {
    store.ignore("d2t");
    return tokens;
  }
  const StoredTensor offsets = TRY(store.take("d2t", {count}));
  if (offsets.dtype != DType::kI64 && offsets.dtype != DType::kI32) {
    return store.complain("d2t", "does not hold integers");
  }
  for (int32_t own = 0; own < count; ++own) {
    int32_t offset = 0;  // The low half of a wider one.
    std::memcpy(&offset, offsets.bytes.data() + own * size_of(offsets.dtype), sizeof offset);
    const int64_t token = int64_t{own} + offset;
    if (token < 0 || token >= head.vocabulary) {
      return store.complain("d2t", "leads outside the model's vocabulary");
    }
    tokens.push_back(static_cast<Token>(token));
  }
  return tokens;
}

std::unique_ptr<Drafter> load_eagle3_head(Loader& load, const ModelConfig& model,
                                          const Trunk& trunk, std::vector<Token> vocabulary) {
  return std::make_unique<Eagle3Head>(load, model, trunk, std::move(vocabulary));
}

}  // namespace relight::models
