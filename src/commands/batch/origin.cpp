#include "commands/batch/origin.h"

#include <openssl/sha.h>

#include <array>
#include <filesystem>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "common/base/files/file.h"
#include "common/base/json.h"

namespace relight::batch {
namespace {

std::string short_digest(std::string_view text) {
  return fmt::format("{:08x}", digest(text) >> 32);
}

template <typename T>
json::value as_json(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return static_cast<int>(value);
  } else {
    return json::value(value);
  }
}

template <typename T>
json::value as_json(const std::optional<T>& value) {
  return value ? as_json(*value) : json::value();
}

json::value as_json(const std::vector<std::string>& values) {
  return json::array(values.begin(), values.end());
}

// A folder counts for what it holds.
std::string generation_config_of(const options::SamplingSettings& sampling) {
  const std::string& source = sampling.generation_config;
  if (source == "auto" || source == "vllm") return source;
  const Result<std::string> text =
      read_text_file(std::filesystem::path(source) / "generation_config.json");
  return text ? *text : source;
}

// Every flag that can change an answer. Those that only limit, schedule or speed up are left out.
json::object flags_that_change_answers(const options::Settings& settings) {
  const auto& [model, sampling, chat, reply] =
      std::tie(settings.model, settings.sampling, settings.chat, settings.reply);
  return {{"served-model-name", as_json(model.served_model_names)},
          {"hf-overrides", model.hf_overrides},
          {"dtype", model.dtype},
          {"quantization", model.quantization},
          {"batch-invariant", model.batch_invariant},
          {"max-model-len", as_json(model.max_model_len)},
          {"runner", as_json(model.runner)},
          {"pooling", as_json(model.pooling)},
          {"normalize", as_json(model.use_activation)},
          {"fp8-kv-cache", settings.memory.fp8_kv_cache},
          {"kv-cache-dtype", settings.memory.kv_cache_dtype},
          {"config-format", as_json(model.config_format)},
          {"load-format", as_json(model.load_format)},
          {"tokenizer-mode", as_json(model.tokenizer_mode)},
          {"tensor-parallel-size", settings.parallel.tensor_parallel_size},
          {"seed", sampling.seed},
          {"generation-config", generation_config_of(sampling)},
          {"override-generation-config", sampling.override_generation_config},
          {"logprobs-mode", as_json(sampling.logprobs_mode)},
          {"disable-any-whitespace", sampling.disable_any_whitespace},
          {"chat-template", chat.chat_template},
          {"chat-template-content-format", as_json(chat.content_format)},
          {"default-chat-template-kwargs", chat.default_chat_template_kwargs},
          {"enable-auto-tool-choice", as_json(chat.enable_auto_tool_choice)},
          {"tool-strict-level", as_json(chat.tool_strict_level)},
          {"exclude-tools-when-tool-choice-none", chat.exclude_tools_when_tool_choice_none},
          {"tool-call-parser", chat.tool_call_parser},
          {"reasoning-parser", chat.reasoning_parser},
          {"reasoning-config", chat.reasoning_end},
          {"reasoning-effort-map", chat.reasoning_effort_map},
          {"anthropic-disabled-thinking-effort", chat.anthropic_disabled_thinking_effort},
          {"mm-processor-kwargs", settings.pictures.mm_processor_kwargs},
          {"response-role", reply.response_role},
          {"return-tokens-as-token-ids", reply.return_tokens_as_token_ids}};
}

}  // namespace

uint64_t digest(std::string_view text) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> bytes{};
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), bytes.data());
  uint64_t value = 0;
  for (size_t i = 0; i < sizeof value; ++i) value = (value << 8) | bytes[i];
  return value;
}

Origin origin_of(const options::Settings& settings, const engine::ModelInfo& model) {
  // Only flags that differ from their defaults count, so that a new flag spoils no old output.
  const json::object defaults = flags_that_change_answers({});
  // Stored results know CUDA as "gpu".
  std::string flags = model.device == "cuda"  ? "gpu\n"
                      : model.device == "cpu" ? ""
                                              : fmt::format("{}\n", model.device);
  for (const auto& flag : flags_that_change_answers(settings)) {
    if (flag.value() == defaults.at(flag.key())) continue;
    flags += fmt::format("{} {}\n", std::string_view(flag.key()), to_json(flag.value()));
  }
  return {.files = short_digest(std::to_string(model.files_digest)), .flags = short_digest(flags)};
}

std::string origin_in_version_1(const options::ModelSettings& model) {
  // "./model/" and "model" are one folder.
  const std::filesystem::path name = (std::filesystem::path(model.model) / "").lexically_normal();
  return short_digest(name.string() + model.revision);
}

}  // namespace relight::batch
