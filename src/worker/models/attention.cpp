#include "worker/models/attention.h"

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

}  // namespace

AttentionTensors separate_attention(const checkpoint::ModelConfig& config,
                                    const std::string& module) {
  const int64_t queries = int64_t{config.heads} * config.head_size;
  const int64_t keys = int64_t{config.kv_heads} * config.head_size;
  return {.module = module,
          .query = {module + ".q_proj", queries, config.hidden_size, config.qkv_bias},
          .key = {module + ".k_proj", keys, config.hidden_size, config.qkv_bias},
          .value = {module + ".v_proj", keys, config.hidden_size, config.qkv_bias},
          .output = {module + ".o_proj", config.hidden_size, queries, config.output_bias}};
}

AttentionTensors normalized_attention(Loader& load, const std::string& module, NormKind kind) {
  AttentionTensors tensors = separate_attention(load.config(), module);
  tensors.query_norm = load.norm(module + ".q_norm", kind, load.config().head_size);
  tensors.key_norm = load.norm(module + ".k_norm", kind, load.config().head_size);
  return tensors;
}

AttentionTensors fused_attention(const checkpoint::ModelConfig& config, const std::string& module,
                                 const Projection& qkv, const Projection& output) {
  const int64_t queries = int64_t{config.heads} * config.head_size;
  const int64_t keys = int64_t{config.kv_heads} * config.head_size;
  return {.module = module,
          .query = qkv.outputs({0, queries}),
          .key = qkv.outputs({queries, queries + keys}),
          .value = qkv.outputs({queries + keys, queries + 2 * keys}),
          .output = output};
}

SelfAttention::SelfAttention(Loader& load, int32_t layer, const AttentionTensors& tensors)
    : causal_(!load.config().is_encoder), is_last_(layer + 1 == std::ssize(load.config().layers)) {
  const checkpoint::ModelConfig& config = load.config();
  const Range heads = share_of_heads(config.heads, load.rank());
  const Range kv_heads = share_of_heads(config.kv_heads, load.rank());
  settings_ = {.kv_layer = static_cast<int32_t>(layer - load.stage_layers().begin),
               .heads = static_cast<int32_t>(heads.size()),
               .kv_heads = static_cast<int32_t>(kv_heads.size()),
               .head_size = config.head_size,
               .scale = config.attention_scale,
               .window = config.layers[layer].window,
               .softcap = config.attention_softcap,
               .rope = load.rope(layer),
               .query_norm = tensors.query_norm,
               .key_norm = tensors.key_norm,
               .key_scale = load_cache_scale(load, tensors.module, 'k'),
               .value_scale = load_cache_scale(load, tensors.module, 'v')};
  for (const char* unused : {".rotary_emb", ".q_scale", ".q_zero_point", ".prob_scale"}) {
    load.ignore(tensors.module + unused);
  }

  const Range queries{heads.begin * config.head_size, heads.end * config.head_size};
  const Range keys{kv_heads.begin * config.head_size, kv_heads.end * config.head_size};
  qkv_weight_ = load.linear(
      {tensors.query.outputs(queries), tensors.key.outputs(keys), tensors.value.outputs(keys)});
  output_weight_ = load.linear({tensors.output.inputs(queries)});
  qkv_ = load.scratch(Scratch::kQkv, queries.size() + 2 * keys.size());
  heads_ = load.scratch(Scratch::kHeads, queries.size());
}

void SelfAttention::forward(const Operations& ops, Stream stream) const {
  ops.products.linear(qkv_, stream.hidden, *qkv_weight_, backend::Activation::kNone);
  if (causal_) {
    ops.attention.rope_and_store_kv(qkv_, settings_);
    if (is_last_) ops.outputs.keep_output_rows({qkv_, stream.residual});
    ops.attention.paged_attention(heads_, qkv_, settings_);
  } else {
    ops.attention.encoder_attention(heads_, qkv_, settings_);
  }
  ops.products.linear_all_reduce(stream.hidden, heads_, *output_weight_);
}

}  // namespace relight::models
