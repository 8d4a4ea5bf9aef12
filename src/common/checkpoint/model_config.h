#pragma once

// What a checkpoint says about itself, with the differences between families and between versions
// of transformers settled.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/folder.h"
#include "common/base/result.h"
#include "common/base/sampling.h"
#include "common/base/stored_tensor.h"
#include "common/checkpoint/quantization_config.h"
#include "common/checkpoint/rope_config.h"

namespace relight::checkpoint {

enum class Architecture : uint8_t {
  kLlama,
  kMistral,
  kMixtral,
  kQwen2,
  kQwen2Moe,
  kQwen3,
  kQwen3Moe,
  kGranite,
  kGraniteMoe,
  kGemma2,
  kGemma3,
  kPhi3,
  kGpt2,
  kBert,
};

enum class HiddenActivation : uint8_t { kSilu, kGelu, kGeluTanh };

struct LayerConfig {
  int32_t window = 0;  // Positions that a query sees, its own included; 0 is all.
  bool has_experts = false;
};

struct ExpertsConfig {
  int32_t count = 0;
  int32_t per_token = 0;
  int32_t intermediate_size = 0;
  int32_t shared_intermediate_size = 0;  // 0 without a shared expert.
  bool renormalize = true;
};

// The sentence-transformers files decide these, if there are any.
struct EmbeddingConfig {
  Pooling pooling = Pooling::kLast;
  bool normalize = true;
  bool lowercase = false;  // Text is to be lowercased before it is tokenized.

  bool matryoshka = false;                     // An embedding may be cut short...
  std::vector<int32_t> matryoshka_dimensions;  // ...to one of these, or to any length if empty.
};

struct ModelConfig {
  Architecture architecture = Architecture::kLlama;
  std::string architecture_name;  // As config.json spells it: "LlamaForCausalLM".
  DType stored_dtype = DType::kF32;
  QuantizationConfig quantization;

  // Attends in both directions and stores no KV, so a sequence cannot be chunked.
  bool is_encoder = false;
  // False for encoders, headless decoders and sentence-transformers checkpoints. All can embed.
  bool can_generate = true;
  EmbeddingConfig embedding;

  // As vLLM derives them, counting sentence-transformers' max_seq_length: the context without
  // --max-model-len, and the most that the flag may ask for without VLLM_ALLOW_LONG_MAX_MODEL_LEN.
  int32_t default_max_length = 0;
  int32_t max_length = 0;
  // The rows of a learned table of positions, which nothing can extend; 0 with rotary positions.
  int32_t learned_positions = 0;
  int32_t first_learned_position = 0;  // RoBERTa's table starts with rows that are never used.

  int32_t vocabulary = 0;
  int32_t hidden_size = 0;
  int32_t intermediate_size = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t token_types = 0;
  std::vector<LayerConfig> layers;
  ExpertsConfig experts;

  HiddenActivation activation = HiddenActivation::kSilu;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;  // Of attention's output projection.
  bool mlp_bias = false;

  RopeConfig rope;
  std::optional<RopeConfig> windowed_rope;  // For layers with a window, if theirs differs.

  float embedding_scale = 1;
  float attention_scale = 0;
  float residual_scale = 1;
  float logit_scale = 1;
  float attention_softcap = 0;
  float logit_softcap = 0;
};

// `overrides` is --hf-overrides: a JSON object merged over config.json, or empty. An architecture,
// RoPE type, pooling or quantization scheme that Relight does not know fails here, by name.
Result<ModelConfig> read_model_config(const Folder& folder, std::string_view overrides = {});

// An impossible split fails with the sizes that work.
Result<void> check_split(const ModelConfig& config, int32_t tensor_ranks, int32_t stages);

}  // namespace relight::checkpoint
