#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/base/sampling.h"

namespace relight::checkpoint {

struct GenerationConfig {
  // For fields that a request leaves out. Only the temperature, filters and penalties are set.
  SamplingParams sampling;
  bool skip_special_tokens = true;
  std::optional<int32_t> default_max_tokens;
  // `max_new_tokens` is also a cap if the operator gave it, by an override or another folder.
  std::optional<int32_t> max_tokens_cap;
  // Every `eos_token_id`, whatever the source. The tokenizer may name one more.
  std::vector<Token> eos_tokens;
};

// `source` is --generation-config: "auto" for the model's own, "vllm" for neutral defaults, or a
// folder. `overrides` is --override-generation-config: a JSON object, or empty.
Result<GenerationConfig> read_generation_config(const Folder& model_folder,
                                                std::string_view source = "auto",
                                                std::string_view overrides = {});

}  // namespace relight::checkpoint
