#pragma once

#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/checkpoint/fields.h"
#include "common/checkpoint/model_config.h"

namespace relight::checkpoint {

// How the config.json of one architecture is read.
struct Family {
  Architecture architecture;
  std::vector<std::string_view>
      generating;                          // Classes of transformers with a language-model head...
  std::vector<std::string_view> headless;  // ...and without.
  // A JSON object: what transformers assumes of keys that a file may leave out.
  std::string_view defaults;
  void (*read)(const Fields&, ModelConfig&);
};

Result<const Family*> find_family(std::string_view class_name);

}  // namespace relight::checkpoint
