#pragma once

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/model_config.h"

namespace relight::checkpoint {

// Applies the pooling, normalisation and length that the folder's sentence-transformers files ask
// for. Does nothing if it has none.
Result<void> apply_sentence_transformers(const Folder& folder, ModelConfig& config);

}  // namespace relight::checkpoint
