#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/models/network.h"

namespace relight::models {

// One layer's attention, over all ranks.
struct AttentionConfig {
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  float scale = 0;
  int32_t window =
      0;  // Positions that a query sees, its own included, on each side that it sees; 0 is all.
  float softcap = 0;
  checkpoint::RopeConfig rope;
  bool qkv_bias = false;
  bool output_bias = false;
  // In q_proj each query is followed by values whose sigmoids multiply its result.
  bool gated_queries = false;
  // A layer that has only queries attends to the cache of this earlier one.
  std::optional<int32_t> kv_source;
  int32_t later_readers = 0;  // How many of the model's last layers have a `kv_source`.
  bool sees_ahead = false;    // Within a picture.

  int64_t query_width() const { return int64_t{heads} * head_size; }
  int64_t key_width() const { return int64_t{kv_heads} * head_size; }
};

// The heads, their size and the usual scale.
AttentionConfig read_heads(const Loader& load, std::string_view heads_key = "num_attention_heads");
// `parameters` is `rope_parameters` or one layer type's part of it. `rope_scaling` beats it.
// `dimensions`, unless 0, says how many values rotate.
checkpoint::RopeConfig read_rope(const Loader& load, const Fields& parameters, int32_t head_size,
                                 int32_t dimensions = 0);
// The heads, biases and one RoPE for all layers, as Llama's config has them.
AttentionConfig read_attention(const Loader& load);
// Each layer's window. `layer_types` decides, or in older files `slides`.
std::vector<int32_t> read_windows(const Loader& load, FunctionRef<bool(int32_t)> slides);

// Where a checkpoint keeps one layer's attention.
struct AttentionTensors {
  AttentionConfig config;
  std::string module;
  Projection query;
  Projection key;
  Projection value;
  Projection output;
  backend::Norm query_norm;  // Optional, and for each head.
  backend::Norm key_norm;
  backend::Norm value_norm;
  // In place of the first two: q_norm and k_norm, which each span all heads.
  std::optional<NormStyle> spanning_norms;
  std::optional<Projection>
      gate;  // A gate that is no part of `query`, and may be quantized otherwise.
  bool has_sinks = false;
  backend::Vector distance_bias;  // Of this rank's heads.
  Activations input;  // If it has data, queries, keys and values come from it and not the stream.
};

// Under `module`: q_proj, k_proj, v_proj and o_proj.
AttentionTensors separate_attention(const Loader& load, const AttentionConfig& config,
                                    const std::string& module);

// The same, with q_norm and k_norm.
AttentionTensors normalized_attention(Loader& load, const AttentionConfig& config,
                                      const std::string& module, NormStyle norms);

// The outputs of `qkv` are the queries, the keys and then the values.
AttentionTensors fused_attention(const AttentionConfig& config, const std::string& module,
                                 const Projection& qkv, const Projection& output);

// Takes the scales of an FP8 cache from under `module`.
void load_cache_scales(Loader& load, const std::string& module, backend::Attention& attention);

std::unique_ptr<Block> load_attention(Loader& load, int32_t layer, const AttentionTensors& tensors);

}  // namespace relight::models
