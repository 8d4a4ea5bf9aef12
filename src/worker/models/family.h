#pragma once

// What a file of families/ gives the registry.

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "common/checkpoint/configs/fields.h"
#include "common/checkpoint/configs/model_config.h"
#include "worker/models/drafts/mtp.h"
#include "worker/models/loader.h"
#include "worker/models/network.h"

namespace relight::models {

inline constexpr int32_t kMostLayers = 1024;
inline constexpr int32_t kMostHeads = 4096;
inline constexpr int32_t kWidestHead = 4096;
inline constexpr int32_t kWidestRow = 1 << 20;

// The vocabulary, width and depth, under Llama's names for them.
void read_outline(const Fields& fields, checkpoint::ModelConfig& config);

// A decoder's head for sequences or tokens: one matrix, "score".
void add_score_head(const Fields& fields, checkpoint::ModelConfig& config);

struct Family {
  // Classes of transformers with a language-model head, and without. "CLASS/TYPE" stands for a
  // wrapper whose text_config has that model_type. With "XModel" come XForSequenceClassification
  // and XForTokenClassification.
  std::vector<std::string_view> generating;
  std::vector<std::string_view> headless;

  // A JSON object: what transformers assumes of keys that a file may leave out.
  std::string_view defaults = "{}";
  // Another name that transformers takes for a key, and the key. The first wins if a file has both.
  std::vector<std::pair<std::string_view, std::string_view>> aliases;
  // Modules that text never passes through, such as a vision tower, with or without "model.".
  std::vector<std::string_view> unused;
  // With linear or dynamic RoPE, max_position_embeddings already counts the factor.
  bool states_extended_context = false;

  // What --tool-call-parser and --reasoning-parser default to.
  std::string_view tool_parser;
  std::string_view reasoning_parser;

  // Reads what the front must know. The family's own numbers are for `load` to read.
  void (*outline)(const Fields&, checkpoint::ModelConfig&) = read_outline;
  // Gives such a class its head, once its pooling is that of the outline or for each token.
  void (*classifier)(const Fields&, checkpoint::ModelConfig&) = add_score_head;
  Network (*load)(Loader&) = nullptr;
  MtpParts (*load_mtp)(Loader&) = nullptr;  // If its checkpoints may have such a head.
};

using Families = std::vector<Family>;

// With the family's `unused` modules counted as taken.
Result<std::unique_ptr<checkpoint::TensorStore>> open_store(const Folder& folder,
                                                            const Family& family);

}  // namespace relight::models
