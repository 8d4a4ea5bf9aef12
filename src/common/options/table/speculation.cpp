#include <utility>

#include "common/options/bindings.h"
#include "common/options/table/setting_bindings.h"
#include "common/options/table/table.h"

namespace relight::options {
namespace {

constexpr int64_t kLongestDraft = 128;

Binding draft_method(DraftMethod& target) {
  using enum DraftMethod;
  // vLLM once named MTP after each family, and still takes those names.
  Binding binding = choice(target, {{"ngram", kNgram},
                                    {"draft_model", kModel},
                                    {"mtp", kMtp},
                                    {"eagle3", kEagle3},
                                    {"[ngram]", kNgram},
                                    {"ngram_gpu", kNgram},
                                    {"deepseek_mtp", kMtp},
                                    {"glm4_moe_mtp", kMtp},
                                    {"glm4_moe_lite_mtp", kMtp},
                                    {"nemotron_h_mtp", kMtp},
                                    {"qwen3_5_mtp", kMtp},
                                    {"qwen3_next_mtp", kMtp}});
  binding.placeholder = "{ngram,draft_model,mtp,eagle3}";
  binding.assign = [assign = binding.assign](const Given& given) -> Result<void> {
    if (assign(given)) return {};
    return wrong_value(given, "a method that Relight has: ngram, draft_model, mtp or eagle3");
  };
  return binding;
}

Result<DraftsForBatch> to_drafts_for_batch(const Given& given, const json::value& row) {
  const json::array* triple = row.if_array();
  if (triple == nullptr || triple->size() != 3) return wrong_value(given, "a list of triples");
  const auto at = [&](size_t index, int64_t least, int64_t most) -> Result<int32_t> {
    return static_cast<int32_t>(TRY(to_integer({given.name, (*triple)[index]}, least, most)));
  };
  constexpr int64_t kLargestBatch = detail::kLargest<int32_t>;
  const int32_t least = TRY(at(0, 1, kLargestBatch));
  const int32_t most = TRY(at(1, least, kLargestBatch));
  return DraftsForBatch{least, most, TRY(at(2, 0, kLongestDraft))};
}

Binding drafts_per_batch_size(std::vector<DraftsForBatch>& target) {
  return {.assign = [&target](const Given& given) -> Result<void> {
    // A dotted flag brings it as text.
    const json::string* text = given.value.if_string();
    const Result<json::value> rows = text != nullptr ? parse_json(*text) : given.value;
    if (!rows || !rows->is_array()) return wrong_value(given, "a list of [from, to, guesses]");
    target.clear();
    for (const json::value& row : rows->get_array()) {
      target.push_back(TRY(to_drafts_for_batch(given, row)));
    }
    return {};
  }};
}

}  // namespace

FlagGroup speculation_flags(Draft& draft) {
  SpeculationSettings& s = draft.settings.speculation;
  const Binding method = draft_method(s.method);
  const Binding model = text(s.model, "NAME");
  const Binding tokens = without_default(integer(s.num_speculative_tokens, 1, kLongestDraft));
  const Binding quantization = text(s.quantization, "NAME");
  const Binding length = integer(s.max_model_len, 1);
  const Binding min = integer(draft.speculation.min, 1, kLongestDraft);
  const Binding max = integer(draft.speculation.max, 1, kLongestDraft);
  std::vector<std::pair<std::string_view, Binding>> keys = {
      {"method", method},
      {"model", model},
      {"revision", text(s.revision)},
      {"num_speculative_tokens", tokens},
      {"num_speculative_tokens_per_batch_size", drafts_per_batch_size(s.per_batch_size)},
      {"quantization", quantization},
      {"max_model_len", length},
      {"draft_sample_method", choice(s.samples, {{"greedy", false}, {"probabilistic", true}})},
      {"prompt_lookup_min", min},
      {"prompt_lookup_max", max},
      {"rejection_sample_method", detail::choice("", {"standard", "block"}, [](size_t) {})},
      {"parallel_drafting", unsupported(Shape::kSwitch, "Relight drafts one token at a time.")},
      {"kv_cache_dtype", no_effect(Shape::kValue, "A draft's cache has the type of the model's.")},
      {"draft_tensor_parallel_size",
       no_effect(Shape::kValue, "A draft is split as the model is.")}};
  for (const char* key : {"disable_by_batch_size", "enable_adaptive_verification"}) {
    keys.emplace_back(key, no_effect(Shape::kValue, "Speculation backs off by itself."));
  }
  for (const char* key :
       {"attention_backend", "moe_backend", "enforce_eager", "disable_padded_drafter_batch",
        "use_local_argmax_reduction", "draft_enable_eplb", "disable_logprobs", "code_revision"}) {
    keys.emplace_back(key, no_effect(Shape::kValue, "It tunes vLLM's internals."));
  }
  const Binding config = fields(std::move(keys));
  return {"Speculation",
          {
              {"--speculative-config -sc", config,
               "Takes `method` (ngram, draft_model, mtp or eagle3), the draft's `model`, and "
               "`num_speculative_tokens`, the most guesses in a step. It changes no token."},
              {"--spec-method", method, "The same as `method`."},
              {"--spec-model --speculative-model", model,
               "The same as `model`. `[ngram]` is an older way to give that method."},
              {"--spec-tokens --num-speculative-tokens", tokens,
               "The same as `num_speculative_tokens`."},
              {"--speculative-model-quantization", quantization,
               "The same as `quantization`: the draft's own."},
              {"--speculative-max-model-len", length,
               "The same as `max_model_len`: a longer sequence gets no guesses."},
              {"--ngram-prompt-lookup-min", min,
               "The same as `prompt_lookup_min`: the shortest n-gram to match (5)."},
              {"--ngram-prompt-lookup-max", max, "The same as `prompt_lookup_max`: the longest."},
          }};
}

Result<void> finish_speculation(Draft& draft) {
  using enum DraftMethod;
  SpeculationSettings& s = draft.settings.speculation;
  if (s.model == "ngram" || s.model == "[ngram]" || s.model == "ngram_gpu") {
    if (s.method == kNone) s.method = kNgram;
    s.model.clear();
  }
  if (s.method == kMtp && s.model == draft.settings.model.model) s.model.clear();

  const bool has_checkpoint = !s.model.empty();
  if (has_checkpoint && (s.method == kNgram || s.method == kMtp)) {
    return configuration_error("The method {} takes no `model` of its own; remove it.",
                               name_of(s.method));
  }
  if (!has_checkpoint && (s.method == kModel || s.method == kEagle3)) {
    return configuration_error("The method {} needs a `model` in --speculative-config.",
                               name_of(s.method));
  }
  if (s.method == kMtp && s.num_speculative_tokens == 0) s.num_speculative_tokens = 1;
  if (!has_checkpoint && (s.method == kNone) != (s.num_speculative_tokens == 0)) {
    return configuration_error(
        "Speculation needs a method and a number of tokens, as in --speculative-config '{}'.",
        R"({"method": "ngram", "num_speculative_tokens": 4})");
  }

  const Draft::Speculation& lookup = draft.speculation;
  s.prompt_lookup_min = lookup.min.value_or(lookup.max.value_or(s.prompt_lookup_min));
  s.prompt_lookup_max = lookup.max.value_or(s.prompt_lookup_min);
  if (s.prompt_lookup_min > s.prompt_lookup_max) {
    return configuration_error("prompt_lookup_min, {}, may not exceed prompt_lookup_max, {}.",
                               s.prompt_lookup_min, s.prompt_lookup_max);
  }
  return {};
}

}  // namespace relight::options
