#pragma once

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/model_config.h"

namespace relight::checkpoint {

// Applies all that the folder's sentence-transformers files say, and refuses by name what it
// cannot. Does nothing if there are none.
Result<void> apply_sentence_transformers(const Folder& folder, ModelConfig& config);

}  // namespace relight::checkpoint
