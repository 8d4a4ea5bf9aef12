#include "worker/models/parts/attention.h"

#include <fmt/format.h>

#include <cmath>

#include "worker/models/family.h"
#include "worker/models/parts/decoder.h"

namespace relight::models {
namespace {

// `letter` is k or v. Each generation of quantizers has named the scales of an FP8 cache its own
// way.
float load_cache_scale(Loader& load, const std::string& module, char letter) {
  load.ignore(fmt::format("{}.{}_zero_point", module, letter));
  return load.optional_scale({fmt::format("{}.{}_scale", module, letter),
                              fmt::format("{0}.{1}_proj.{1}_scale", module, letter),
                              fmt::format("{}.{}_proj.output_scale", module, letter),
                              module + ".kv_scale"});
}

// This rank's heads of one layer.
class SelfAttention final : public Block {
 public:
  SelfAttention(Loader& load, int32_t layer, const AttentionTensors& tensors)
      : causal_(!load.config().is_encoder),
        is_last_to_store_(layer + 1 + tensors.config.later_readers == load.config().layers),
        pooling_(load.config().pooler.on_device()) {
    const AttentionConfig& config = tensors.config;
    const Range heads = load.share_of_heads(config.heads, "attention heads");
    const Range kv_heads = load.share_of_repeatable_heads(config.kv_heads, "KV heads");
    settings_ = {.heads = static_cast<int32_t>(heads.size()),
                 .kv_heads = static_cast<int32_t>(kv_heads.size()),
                 .head_size = config.head_size,
                 .stores_kv = !config.kv_source,
                 .gated = config.gated_queries,
                 .scale = config.scale,
                 .window = config.window,
                 .softcap = config.softcap,
                 .distance_bias = tensors.distance_bias,
                 .rope = load.rope(config.rope),
                 .query_scales = load.query_scales(config.rope),
                 .query_norm = tensors.query_norm,
                 .key_norm = tensors.key_norm,
                 .value_norm = tensors.value_norm};
    settings_.sees_ahead = config.sees_ahead;
    load_cache_scales(load, tensors.module, settings_);
    settings_.kv_layer =
        config.kv_source ? load.kv_cache_of(*config.kv_source) : load.kv_cache(settings_);
    if (tensors.has_sinks)
      settings_.sinks = load.vector(tensors.module + ".sinks", config.heads, heads);

    const Range queries = heads.scaled(config.head_size);
    const Range keys = kv_heads.scaled(config.head_size);
    if (tensors.spanning_norms) {
      const auto part_of = [&](const char* name, int64_t width, Range part) -> backend::Norm {
        return {.scale = load.vector(tensors.module + name, width, part),
                .epsilon = tensors.spanning_norms->epsilon};
      };
      settings_.query_norm = part_of(".q_norm.weight", config.query_width(), queries);
      settings_.key_norm = part_of(".k_norm.weight", config.key_width(), keys);
      settings_.norms_span_heads = true;
    }

    Loader::Parts parts = {tensors.query.outputs(heads.scaled(settings_.query_at(1)))};
    if (settings_.stores_kv)
      parts.insert(parts.end(), {tensors.key.outputs(keys), tensors.value.outputs(keys)});
    qkv_weight_ = load.linear(parts);
    output_weight_ = load.linear({tensors.output.inputs(queries)});
    input_ = tensors.input;
    qkv_ = load.scratch("qkv", settings_.row_width());
    heads_ = load.scratch("heads", queries.size());
    if (tensors.gate) {
      gate_weight_ = load.linear({tensors.gate->outputs(queries)});
      gates_ = load.scratch("gates", queries.size());
    }
  }

  void forward(const Operations& ops, Stream stream) const override {
    store(ops, stream);
    if (causal_) {
      keep_output_rows(ops, qkv_, stream);
      ops.attention.paged_attention(heads_, qkv_, settings_);
    } else {
      ops.attention.encoder_attention(heads_, qkv_, settings_);
      keep_output_rows(ops, heads_, stream);
    }
    if (gate_weight_ != nullptr) {
      ops.products.linear(gates_, stream.hidden, *gate_weight_, Activation::kSigmoid);
      ops.rows.multiply(heads_, gates_);
    }
    ops.products.linear_all_reduce(stream.hidden, heads_, *output_weight_);
  }

  void store(const Operations& ops, Stream stream) const override {
    const Activations input = input_.data != nullptr ? input_ : stream.hidden;
    ops.products.linear(qkv_, input, *qkv_weight_, Activation::kNone);
    if (causal_) ops.attention.rope_and_store_kv(qkv_, settings_);
  }

 private:
  void keep_output_rows(const Operations& ops, Activations own, Stream stream) const {
    if (is_last_to_store_)
      ops.outputs.keep_output_rows({own, stream.hidden, stream.residual}, pooling_);
  }

  bool causal_;
  bool is_last_to_store_;
  Pooling pooling_;
  backend::Attention settings_;
  const backend::Weight* qkv_weight_ = nullptr;
  const backend::Weight* gate_weight_ = nullptr;
  const backend::Weight* output_weight_ = nullptr;
  Activations input_;
  Activations qkv_;
  Activations heads_;
  Activations gates_;
};

}  // namespace

void load_cache_scales(Loader& load, const std::string& module, backend::Attention& attention) {
  attention.key_scale = load_cache_scale(load, module, 'k');
  attention.value_scale = load_cache_scale(load, module, 'v');
  for (const char* unused : {".rotary_emb", ".q_scale", ".q_zero_point", ".prob_scale"}) {
    load.ignore(module + unused);
  }
}

AttentionConfig read_heads(const Loader& load, std::string_view heads_key) {
  const Fields& fields = load.fields();
  AttentionConfig config;
  config.heads = fields.integer(heads_key, 1, kMostHeads);
  config.kv_heads = fields.integer("num_key_value_heads", 1, kMostHeads, config.heads);
  if (config.heads % config.kv_heads != 0) {
    fields.reject("num_key_value_heads", fmt::format("it must divide the {} heads", config.heads));
  }
  config.head_size =
      fields.integer("head_dim", 1, kWidestHead, load.config().hidden_size / config.heads);
  if (config.head_size == 0) fields.reject(heads_key, "it is more than the hidden size");
  config.scale = 1 / std::sqrt(static_cast<double>(config.head_size));
  return config;
}

checkpoint::RopeConfig read_rope(const Loader& load, const Fields& parameters, int32_t head_size,
                                 int32_t dimensions) {
  const Fields& fields = load.fields();
  fields.reject_if_set("rope_interleaved");
  const double theta = parameters.positive("rope_theta", fields.positive("rope_theta", 10000));
  return checkpoint::read_rope_config(
      fields, fields.is_set("rope_scaling") ? fields.object("rope_scaling") : parameters, head_size,
      theta, dimensions);
}

AttentionConfig read_attention(const Loader& load) {
  const Fields& fields = load.fields();
  AttentionConfig config = read_heads(load);
  config.qkv_bias = config.output_bias = fields.flag("attention_bias");
  fields.reject_if_set("use_bidirectional_attention");
  const Fields rope = fields.object("rope_parameters");
  if (rope.has("full_attention")) {
    fields.reject("rope_parameters", "this architecture has one RoPE for all its layers");
  }
  config.rope = read_rope(load, rope, config.head_size);
  return config;
}

std::vector<int32_t> read_windows(const Loader& load, FunctionRef<bool(int32_t)> slides) {
  const int32_t window = load.fields().integer("sliding_window", 0, Fields::kLargest, 0);
  const auto rule = [&](int32_t layer) -> std::string_view {
    return slides(layer) ? "sliding_attention" : "full_attention";
  };
  std::vector<int32_t> windows;
  for (const std::string& type :
       read_layer_types(load, {"full_attention", "sliding_attention"}, rule)) {
    windows.push_back(type == "sliding_attention" ? window : 0);
  }
  return windows;
}

AttentionTensors separate_attention(const Loader& load, const AttentionConfig& config,
                                    const std::string& module) {
  const int64_t hidden = load.config().hidden_size;
  const int32_t parts = config.gated_queries ? 2 : 1;
  return {.config = config,
          .module = module,
          .query = {module + ".q_proj", parts * config.query_width(), hidden, config.qkv_bias},
          .key = {module + ".k_proj", config.key_width(), hidden, config.qkv_bias},
          .value = {module + ".v_proj", config.key_width(), hidden, config.qkv_bias},
          .output = {module + ".o_proj", hidden, config.query_width(), config.output_bias}};
}

AttentionTensors normalized_attention(Loader& load, const AttentionConfig& config,
                                      const std::string& module, NormStyle norms) {
  AttentionTensors tensors = separate_attention(load, config, module);
  tensors.query_norm = load.norm(module + ".q_norm", norms, config.head_size);
  tensors.key_norm = load.norm(module + ".k_norm", norms, config.head_size);
  return tensors;
}

AttentionTensors fused_attention(const AttentionConfig& config, const std::string& module,
                                 const Projection& qkv, const Projection& output) {
  const int64_t queries = config.query_width();
  const int64_t keys = config.key_width();
  return {.config = config,
          .module = module,
          .query = qkv.outputs({0, queries}),
          .key = qkv.outputs({queries, queries + keys}),
          .value = qkv.outputs({queries + keys, queries + 2 * keys}),
          .output = output};
}

std::unique_ptr<Block> load_attention(Loader& load, int32_t layer,
                                      const AttentionTensors& tensors) {
  return std::make_unique<SelfAttention>(load, layer, tensors);
}

}  // namespace relight::models
