#include "worker/models/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/checkpoint/configs/sentence_transformers.h"
#include "worker/models/family.h"

// One row for each file of families/, which defines `Families NAME_families()`.
// clang-format off
#define RELIGHT_FAMILY_FILES(ROW) \
  ROW(bert)                       \
  ROW(deepseek)                   \
  ROW(distilbert)                 \
  ROW(gemma)                      \
  ROW(gemma4)                     \
  ROW(glm)                        \
  ROW(gpt2)                       \
  ROW(gpt_oss)                    \
  ROW(granite)                    \
  ROW(lfm2)                       \
  ROW(llama)                      \
  ROW(minimax)                    \
  ROW(mistral)                    \
  ROW(modernbert)                 \
  ROW(mpnet)                      \
  ROW(muse)                       \
  ROW(nemotron_h)                 \
  ROW(phi3)                       \
  ROW(qwen)                       \
  ROW(qwen3_5)
// clang-format on

namespace relight::models {

#define RELIGHT_DECLARE(name) Families name##_families();
RELIGHT_FAMILY_FILES(RELIGHT_DECLARE)

namespace {

using checkpoint::ModelConfig;

// Classes that people will ask for, and what each has that Relight lacks.
constexpr std::pair<std::string_view, std::string_view> kUnserved[] = {
    {"DeepseekV32ForCausalLM", "a sparse indexer"},
    {"DeepseekV4ForCausalLM", "a sparse indexer"},
    {"DeepseekV41ForCausalLM", "a sparse indexer"},
    {"DeepseekV4ForConditionalGeneration", "a sparse indexer"},
    {"GlmMoeDsaForCausalLM", "a sparse indexer"},
    {"Glm5NextForCausalLM", "a sparse indexer"},
    {"Glm5NextForConditionalGeneration", "a sparse indexer"},
    {"MiniMaxM3SparseForCausalLM", "a sparse indexer"},
    {"MiniMaxM3SparseForConditionalGeneration", "a sparse indexer"},
    {"Qwen4ExpForCausalLM", "a sparse indexer"},
    {"Qwen4ExpForConditionalGeneration", "a sparse indexer"},
};

const Families& all_families() {
  static const Families all = [] {
    Families families;
#define RELIGHT_LIST(name) name##_families(),
    for (const Families& some : {RELIGHT_FAMILY_FILES(RELIGHT_LIST)}) {
      families.insert(families.end(), some.begin(), some.end());
    }
    return families;
  }();
  return all;
}

constexpr std::string_view kForTokens = "ForTokenClassification";

// A classifier belongs to the family of the class that it puts a head on.
std::string body_class(const std::string& name) {
  for (const std::string_view ending :
       {std::string_view("ForSequenceClassification"), kForTokens}) {
    if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size()) + "Model";
  }
  return name;
}

bool names_class(const std::vector<std::string_view>& classes, const ModelConfig& config) {
  const std::string wrapper = fmt::format("{}/{}", config.architecture_name, config.model_type);
  return std::ranges::count(classes, body_class(config.architecture_name)) > 0 ||
         std::ranges::count(classes, wrapper) > 0;
}

Result<const Family*> find_family(const ModelConfig& config) {
  const std::string& name = config.architecture_name;
  std::vector<std::string_view> known;
  std::string_view wrapped;
  for (const Family& family : all_families()) {
    if (names_class(family.generating, config) || names_class(family.headless, config)) {
      return &family;
    }
    known.push_back(family.generating.empty() ? family.headless[0] : family.generating[0]);
    for (const std::string_view other : family.generating) {
      if (other.starts_with(name + '/')) wrapped = config.model_type;
    }
  }
  for (const auto& [unserved, lack] : kUnserved) {
    if (name != unserved) continue;
    return configuration_error("The architecture {} is not supported: it needs {}.", name, lack);
  }
  return configuration_error(
      "The architecture {}{}{} is not supported, and Relight never runs a checkpoint's own code. "
      "It supports {}.",
      name, wrapped.empty() ? "" : " around ", wrapped, fmt::join(known, ", "));
}

}  // namespace

Result<ModelConfig> read_model_config(const Folder& folder, std::string_view overrides) {
  ModelConfig config = TRY(checkpoint::read_stated_config(folder, overrides));
  const Family& family = *TRY(find_family(config));
  config.can_generate = names_class(family.generating, config) && !config.pooler.classifies();
  config.tool_parser = family.tool_parser;
  config.reasoning_parser = family.reasoning_parser;
  for (const auto& [alias, key] : family.aliases) {
    if (!config.fields().has(alias)) continue;
    json::value value = config.settings.at(alias);
    config.settings[key] = std::move(value);
  }
  const json::object stated =
      std::exchange(config.settings, TRY(parse_json(family.defaults)).as_object());
  checkpoint::merge_over(config.settings, stated);

  const Fields fields = config.fields();
  family.outline(fields, config);
  if (config.architecture_name.ends_with(kForTokens)) config.pooler.modes = {Pooling::kAll};
  if (config.pooler.token_head && config.is_encoder) {
    fields.reject("classifier_from_token", "this model predicts no next token");
  }
  if (config.pooler.classifies() && !config.pooler.token_head) family.classifier(fields, config);
  TRY(fields.status());

  Loader survey(config);
  family.load(survey);
  TRY(survey.status());
  config.splits = survey.splits();
  config.sees_ahead = survey.sees_ahead();
  config.shortest_window = survey.shortest_window();

  checkpoint::derive_lengths(fields, survey.widest_rope(), family.states_extended_context, config);
  TRY(fields.status());
  TRY(checkpoint::apply_sentence_transformers(folder, config));
  return config;
}

const Family& family_of(const ModelConfig& config) { return **find_family(config); }

}  // namespace relight::models
