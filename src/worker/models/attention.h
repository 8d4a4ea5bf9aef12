#pragma once

#include <cstdint>
#include <string>

#include "worker/models/network.h"

namespace relight::models {

// Where a checkpoint keeps one layer's attention.
struct AttentionTensors {
  std::string module;
  Projection query;
  Projection key;
  Projection value;
  Projection output;
  backend::Norm query_norm;  // Optional, and for each head.
  backend::Norm key_norm;
};

// Under `module`: q_proj, k_proj, v_proj and o_proj.
AttentionTensors separate_attention(const checkpoint::ModelConfig& config,
                                    const std::string& module);

// The same, with q_norm and k_norm.
AttentionTensors normalized_attention(Loader& load, const std::string& module, NormKind kind);

// The outputs of `qkv` are the queries, the keys and then the values.
AttentionTensors fused_attention(const checkpoint::ModelConfig& config, const std::string& module,
                                 const Projection& qkv, const Projection& output);

// This rank's heads of one layer.
class SelfAttention {
 public:
  SelfAttention(Loader& load, int32_t layer, const AttentionTensors& tensors);

  // Replaces `stream.hidden`.
  void forward(const Operations& ops, Stream stream) const;

 private:
  bool causal_;
  bool is_last_;
  backend::Attention settings_;
  const backend::Weight* qkv_weight_ = nullptr;
  const backend::Weight* output_weight_ = nullptr;
  Activations qkv_;
  Activations heads_;
};

}  // namespace relight::models
