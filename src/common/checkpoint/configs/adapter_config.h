#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/fields.h"
#include "common/checkpoint/configs/module_pattern.h"

namespace relight::checkpoint {

// What a PEFT adapter's adapter_config.json says of each module. It keeps the first failure.
class AdapterConfig {
 public:
  // Borrows `object`. Anything in it that is not known to leave the arithmetic plain is a failure.
  AdapterConfig(const json::object& object, std::string file, int32_t max_rank);

  int32_t rank_of(std::string_view module);
  float scale_of(std::string_view module, int32_t rank);
  // The rows that trainable tokens replace, in the order of their values.
  std::vector<int32_t> tokens_of(std::string_view module) const;
  // Whether modules_to_save gives it weights of its own, which no tied module shares.
  bool copies(std::string_view module) const;
  // Whether a head that is tied to the embeddings shares their copy all the same.
  bool keeps_ties() const { return fields_.flag("ensure_weight_tying"); }

  Result<void> status() const { return fields_.status(); }

 private:
  using Patterns = std::vector<std::pair<std::string, ModulePattern>>;

  Patterns read_patterns(std::string_view key);
  // The key under which `module` finds its setting, in the object under `exceptions` if one of
  // `patterns` matches it.
  std::pair<Fields, std::string_view> find_setting(std::string_view module, std::string_view usual,
                                                   std::string_view exceptions,
                                                   const Patterns& patterns);

  const json::object& object_;
  Fields fields_;
  int32_t max_rank_;
  // For all patterns and modules: enough for a pattern of its own for each of a thousand.
  int64_t steps_left_ = 100'000'000;
  Patterns rank_patterns_;
  Patterns alpha_patterns_;
  std::vector<std::string> copied_;
};

}  // namespace relight::checkpoint
