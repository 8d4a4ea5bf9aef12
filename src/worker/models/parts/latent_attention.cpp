#include "worker/models/parts/latent_attention.h"

#include <algorithm>
#include <cmath>

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"

namespace relight::models {
namespace {

// The two inner norms do not follow rms_norm_eps, in DeepSeek's code or in transformers.
constexpr NormStyle kInnerNorms{.epsilon = 1e-6F};

// Every head's key and value are linear in one latent vector, so they are never formed: queries are
// taken into the latent space, attend there as to a single KV head, and their results are taken out
// of it. Prefill does the same as decode, and so gets the same bits. Each rank has the whole cache.
class LatentAttention final : public Block {
 public:
  LatentAttention(Loader& load, int32_t layer, const LatentConfig& config,
                  const std::string& module)
      : is_last_(layer + 1 == load.config().layers) {
    const Range heads = load.share_of_heads(config.heads, "attention heads");
    const int32_t hidden = load.config().hidden_size;
    const int32_t head_size = config.latent_size + config.rope.dimensions;
    attention_ = {
        .heads = static_cast<int32_t>(heads.size()),
        .kv_heads = 1,
        .head_size = head_size,
        .latent_size = config.latent_size,
        .stores_kv = false,
        .scale = config.scale,
        .rope = load.rope(config.rope),
        .query_scales = load.query_scales(config.rope),
        .key_norm = load.norm(module + ".kv_a_layernorm", kInnerNorms, config.latent_size)};
    attention_.rope.first = config.latent_size;
    load_cache_scales(load, module, attention_);
    attention_.value_scale = attention_.key_scale;
    attention_.kv_layer = load.kv_cache(attention_);
    storing_ = attention_;
    storing_.heads = 0;
    storing_.stores_kv = true;

    to_latent_ = load.linear({{module + ".kv_a_proj_with_mqa", head_size, hidden, config.biased}});
    load_queries(load, config, module, heads);
    load_heads(load, config, module, heads);
    const Projection output(module + ".o_proj", hidden, int64_t{config.heads} * config.value_size,
                            config.biased);
    to_output_ = load.linear({output.inputs(heads.scaled(config.value_size))});

    latent_ = load.scratch("latent", head_size);
    latent_queries_ = load.scratch("qkv", heads.size() * head_size);
    latent_results_ = load.scratch("latent results", heads.size() * config.latent_size);
    results_ = load.scratch("heads", heads.size() * config.value_size);
  }

  void store(const Operations& ops, Stream stream) const override {
    ops.products.linear(latent_, stream.hidden, *to_latent_, Activation::kNone);
    ops.attention.rope_and_store_kv(latent_, storing_);
  }

  void forward(const Operations& ops, Stream stream) const override {
    store(ops, stream);
    if (is_last_) ops.outputs.keep_output_rows({stream.hidden, stream.residual});

    if (to_low_rank_ != nullptr) {
      ops.products.linear(low_rank_, stream.hidden, *to_low_rank_, Activation::kNone);
      ops.rows.norm(low_rank_, low_rank_norm_);
    }
    ops.products.linear(queries_, to_low_rank_ != nullptr ? low_rank_ : stream.hidden, *to_queries_,
                        Activation::kNone);
    ops.attention.project_heads(latent_queries_, queries_, *into_latent_);
    ops.attention.rope_and_store_kv(latent_queries_, attention_);
    ops.attention.paged_attention(latent_results_, latent_queries_, attention_);
    ops.attention.project_heads(results_, latent_results_, *out_of_latent_);
    ops.products.linear_all_reduce(stream.hidden, results_, *to_output_);
  }

 private:
  void load_queries(Loader& load, const LatentConfig& config, const std::string& module,
                    Range heads) {
    const int32_t hidden = load.config().hidden_size;
    const int32_t rank = config.query_rank;
    const int64_t size = config.plain_size + config.rope.dimensions;
    if (rank != 0) {
      to_low_rank_ = load.linear({{module + ".q_a_proj", rank, hidden, config.biased}});
      low_rank_norm_ = load.norm(module + ".q_a_layernorm", kInnerNorms, rank);
      low_rank_ = load.scratch("low-rank queries", rank);
    }
    const Projection all(module + (rank != 0 ? ".q_b_proj" : ".q_proj"), config.heads * size,
                         rank != 0 ? rank : hidden);
    to_queries_ = load.linear({all.outputs(heads.scaled(size))});
    queries_ = load.scratch("queries", heads.size() * size);
  }

  // kv_b_proj has, for each head, the rows that make its key and then those that make its value.
  void load_heads(Loader& load, const LatentConfig& config, const std::string& module,
                  Range heads) {
    const int64_t size = config.plain_size + config.value_size;
    const Projection all(module + ".kv_b_proj", config.heads * size, config.latent_size);
    Loader::Parts keys;
    Loader::Parts values;
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      keys.push_back(all.outputs(Range{0, config.plain_size}.shifted(head * size)));
      values.push_back(all.outputs(Range{config.plain_size, size}.shifted(head * size)));
    }
    into_latent_ = load.by_head(keys, /*transposed=*/true);
    out_of_latent_ = load.by_head(values, /*transposed=*/false);
  }

  bool is_last_;
  backend::Attention storing_;
  backend::Attention attention_;
  backend::Norm low_rank_norm_;

  const backend::Weight* to_latent_ = nullptr;
  const backend::Weight* to_low_rank_ = nullptr;
  const backend::Weight* to_queries_ = nullptr;
  const backend::Weight* into_latent_ = nullptr;
  const backend::Weight* out_of_latent_ = nullptr;
  const backend::Weight* to_output_ = nullptr;

  Activations latent_;
  Activations low_rank_;
  Activations queries_;
  Activations latent_queries_;
  Activations latent_results_;
  Activations results_;
};

}  // namespace

LatentConfig read_latent_attention(const Loader& load) {
  const Fields& fields = load.fields();
  LatentConfig config{.heads = fields.integer("num_attention_heads", 1, kMostHeads),
                      .query_rank = fields.integer("q_lora_rank", 1, kWidestRow, 0),
                      .latent_size = fields.integer("kv_lora_rank", 1, kWidestHead),
                      .plain_size = fields.integer("qk_nope_head_dim", 1, kWidestHead),
                      .value_size = fields.integer("v_head_dim", 1, kWidestHead),
                      .biased = fields.flag("attention_bias")};
  const int32_t rotated = fields.integer("qk_rope_head_dim", 2, kWidestHead);
  if (rotated % 2 != 0) fields.reject("qk_rope_head_dim", "values rotate in pairs");
  const Fields parameters =
      fields.object(fields.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
  config.rope = read_rope(load, fields.object("rope_parameters"), rotated, rotated);
  config.rope.interleaved = fields.flag("rope_interleave", true);

  // YaRN's amplitude reaches only the part that rotates, and this reaches all of a score.
  const double boost = 1 + 0.1 * parameters.number("mscale_all_dim", 0) *
                               std::log(std::max(config.rope.factor, 1.0));
  config.scale = boost * boost / std::sqrt(config.plain_size + rotated);
  return config;
}

std::unique_ptr<Block> load_latent_attention(Loader& load, int32_t layer,
                                             const LatentConfig& config,
                                             const std::string& module) {
  return std::make_unique<LatentAttention>(load, layer, config, module);
}

}  // namespace relight::models
