#include "common/checkpoint/configs/generation_config.h"

#include <algorithm>

#include "common/checkpoint/configs/fields.h"

namespace relight::checkpoint {
namespace {

constexpr std::string_view kFile = "generation_config.json";

void read_number(const Fields& fields, std::string_view key, double least, double most,
                 float& value) {
  const double number = fields.number(key, value);
  if (number < least || number > most) {
    fields.reject(key, fmt::format("it must be from {} to {}", least, most));
    return;
  }
  value = static_cast<float>(number);
}

Result<void> apply_defaults(const json::object& object, std::string source, bool from_operator,
                            GenerationConfig& config) {
  const Fields fields(object, std::move(source));
  SamplingParams& sampling = config.sampling;
  read_number(fields, "temperature", 0, 100, sampling.temperature);
  read_number(fields, "top_p", 1e-30, 1, sampling.top_p);
  read_number(fields, "min_p", 0, 1, sampling.min_p);
  read_number(fields, "presence_penalty", -2, 2, sampling.presence_penalty);
  read_number(fields, "frequency_penalty", -2, 2, sampling.frequency_penalty);
  read_number(fields, "repetition_penalty", 1e-6, 1e6, sampling.repetition_penalty);
  sampling.top_k = std::max(fields.integer("top_k", -1, Fields::kLargest, sampling.top_k), 0);
  config.skip_special_tokens = fields.flag("skip_special_tokens", config.skip_special_tokens);
  if (fields.has("max_new_tokens")) {
    config.default_max_tokens = fields.size("max_new_tokens");
    if (from_operator) config.max_tokens_cap = config.default_max_tokens;
  }
  return fields.status();
}

Result<void> add_eos_tokens(const json::object& object, std::string source,
                            std::vector<Token>& tokens) {
  const Fields fields(object, std::move(source));
  for (const Fields& level : {fields, fields.object("text_config")}) {
    for (const Token token : level.indices("eos_token_id")) {
      if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
    }
  }
  return fields.status();
}

}  // namespace

Result<GenerationConfig> read_generation_config(const Folder& model_folder, std::string_view source,
                                                std::string_view overrides) {
  const bool other_folder = source != "auto" && source != "vllm";
  const Folder folder = other_folder ? Folder(source) : model_folder;
  std::string path = folder.path_of(kFile);
  json::object stated =
      TRY(other_folder ? folder.read_json(kFile) : folder.read_optional_json(kFile));
  if (stated.empty()) {  // Older checkpoints keep these settings with the model's.
    path = model_folder.path_of("config.json");
    stated = TRY(model_folder.read_optional_json("config.json"));
  }

  GenerationConfig config;
  if (source != "vllm") TRY(apply_defaults(stated, path, other_folder, config));
  TRY(add_eos_tokens(stated, path, config.eos_tokens));

  const std::string flag = "--override-generation-config";
  const json::object changes = TRY(parse_overrides(overrides, flag));
  TRY(apply_defaults(changes, flag, true, config));
  TRY(add_eos_tokens(changes, flag, config.eos_tokens));
  return config;
}

}  // namespace relight::checkpoint
