#pragma once

#include <string_view>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/model_config.h"

namespace relight::models {

struct Family;

// Reads a checkpoint's configuration files, and needs none of its weights. `overrides` is
// --hf-overrides: a JSON object merged over config.json, or empty. An architecture, option, pooling
// or quantization scheme that Relight does not know fails here, by name.
Result<checkpoint::ModelConfig> read_model_config(const Folder& folder,
                                                  std::string_view overrides = {});

// Of a config that read_model_config gave.
const Family& family_of(const checkpoint::ModelConfig& config);

}  // namespace relight::models
