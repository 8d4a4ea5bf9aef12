#pragma once

// What start-up settles of a model that embeds, classifies or scores.

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/deployment/served_model.h"

namespace relight::engine {

// --runner, --convert and --pooler-config.
Result<void> apply_pooler_flags(const options::ModelSettings& asked,
                                checkpoint::ModelConfig& config);

// Looks up the tokens that stand for labels, and decides how a pair of texts is written.
Result<void> settle_classifier(const options::ChatSettings& chat, ServedModel& model);

}  // namespace relight::engine
