#pragma once

// What all that serves a checkpoint must know of it. The numbers that only one family needs stay
// in `settings`, for its file of worker/models/families to read.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/base/sampling.h"
#include "common/base/tensors/stored_tensor.h"
#include "common/checkpoint/configs/fields.h"
#include "common/checkpoint/configs/pooler_config.h"
#include "common/checkpoint/configs/quantization_config.h"
#include "common/checkpoint/configs/rope_config.h"

namespace relight::checkpoint {

// What ranks have to divide among them.
struct Splits {
  struct Heads {
    std::string name;  // "KV heads"
    int32_t count = 0;
    bool may_repeat = false;  // With more ranks than heads, several may hold the same one.

    bool operator==(const Heads&) const = default;
  };

  std::vector<Heads> heads;
  int64_t narrowest = Fields::kLargest;  // Of the widths that are divided unevenly.
  int32_t last_layers = 1;  // So many share a cache, and so must be on the last pipeline stage.
};

struct ModelConfig {
  // config.json with its overrides, and with a multimodal model's text_config at the top.
  json::object settings;
  std::string source;  // What messages call it.
  Fields fields() const { return {settings, source}; }

  std::string architecture_name;  // As config.json spells it: "LlamaForCausalLM".
  std::string model_type;
  DType stored_dtype = DType::kF32;
  QuantizationConfig quantization;

  // Attends in both directions and stores no KV, so a sequence cannot be chunked.
  bool is_encoder = false;
  // False for encoders, classifiers, headless decoders and sentence-transformers checkpoints.
  bool can_generate = true;
  PoolerConfig pooler;

  // As vLLM derives them, counting sentence-transformers' max_seq_length: the context without
  // --max-model-len, and the most that the flag may ask for without VLLM_ALLOW_LONG_MAX_MODEL_LEN.
  int32_t default_max_length = 0;
  int32_t max_length = 0;
  // The rows of a learned table of positions, which nothing can extend; 0 with rotary positions.
  int32_t learned_positions = 0;
  int32_t shortest_window = 0;  // Of the layers that have a sliding one.

  int32_t vocabulary = 0;
  int32_t hidden_size = 0;
  int32_t layers = 0;
  Splits splits;
  bool sees_ahead = false;  // In some layer, a picture's tokens attend to those after them too.

  // The parsers that the family's replies need, by vLLM's names. Either may be empty.
  std::string tool_parser;
  std::string reasoning_parser;
};

// The part of models::read_model_config that is the same for every family: the settings, the
// class, the types and the quantization.
Result<ModelConfig> read_stated_config(const Folder& folder, std::string_view overrides = {});

// Sets the two lengths. If `states_extended_context`, they are not multiplied by RoPE's factor.
void derive_lengths(const Fields& fields, const RopeConfig& rope, bool states_extended_context,
                    ModelConfig& config);

// An impossible split fails with the sizes that work.
Result<void> check_split(const ModelConfig& config, int32_t tensor_ranks, int32_t stages);

}  // namespace relight::checkpoint
