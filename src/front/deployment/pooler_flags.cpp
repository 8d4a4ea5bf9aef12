#include "front/deployment/pooler_flags.h"

#include <optional>
#include <string>

#include "common/base/logging/log.h"

namespace relight::engine {

Result<void> apply_pooler_flags(const options::ModelSettings& asked,
                                checkpoint::ModelConfig& config) {
  checkpoint::PoolerConfig& pooler = config.pooler;
  if (asked.runner == options::Runner::kGenerate && !config.can_generate) {
    return configuration_error("{} only {}; leave out --runner generate.", asked.model,
                               pooler.classifies() ? "classifies" : "makes embeddings");
  }
  if (asked.classifies == true && !pooler.classifies()) {
    return configuration_error(
        "{} has no head to classify with. Give --hf-overrides its class that ends in "
        "ForSequenceClassification, or classifier_from_token and method.",
        asked.model);
  }
  if (asked.classifies == false && pooler.classifies()) {
    return configuration_error(
        "{} classifies. To embed with it, give --hf-overrides its class without the head.",
        asked.model);
  }
  pooler.activates = asked.use_activation.value_or(pooler.activates);
  if (!asked.pooling || pooler.modes == std::vector{*asked.pooling}) return {};
  if (pooler.modes.size() > 1) {
    return configuration_error("{} joins {} poolings, so --pooler-config cannot choose another.",
                               asked.model, pooler.modes.size());
  }
  if (pooler.classifies() && config.is_encoder && asked.pooling == Pooling::kAll) {
    return configuration_error("{} classifies whole texts, and not their tokens.", asked.model);
  }
  pooler.modes.front() = *asked.pooling;
  return {};
}

Result<void> settle_classifier(const options::ChatSettings& chat, ServedModel& model) {
  const checkpoint::PoolerConfig& pooler = model.config.pooler;
  if (pooler.text.as_messages && model.chat_template.source().empty()) {
    return configuration_error(
        "The model's sentence_bert_config.json takes messages, but it has no chat template. Give "
        "it --chat-template.");
  }
  const bool spells_labels = pooler.token_head && !pooler.token_head->texts.empty();
  if (pooler.text.as_messages || !chat.chat_template.empty()) {
    model.pair_style = PairStyle::kRendered;
  } else if (!model.config.fields().flag("use_sep_token", !spells_labels)) {
    model.pair_style = PairStyle::kJoined;
  }
  if (!spells_labels) return {};

  json::array tokens;
  for (const std::string& text : pooler.token_head->texts) {
    const std::optional<Token> token = model.tokenizer.find(text);
    if (!token) {
      return configuration_error("classifier_from_token has \"{}\", which is not one token.", text);
    }
    tokens.push_back(*token);
  }
  model.overrides[checkpoint::kLabelTokensKey] = std::move(tokens);
  if (model.pair_style != PairStyle::kRendered && pooler.token_head->is_difference) {
    log::warning(
        "Without --chat-template, a query and a document are only joined. Clients must then write "
        "the prompt that the model was trained with into them.");
  }
  return {};
}

}  // namespace relight::engine
