#pragma once

// What lies around a model that embeds, classifies or scores: how its texts are written, and what
// becomes of its last hidden states.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/sampling.h"
#include "common/base/tensors/vector_math.h"

namespace relight::checkpoint {

class Fields;

// One step from a pooled vector towards the output. It has a bias if the checkpoint stores one.
struct HeadLayer {
  enum Kind : uint8_t { kDense, kLayerNorm, kFunction };

  Kind kind = kDense;
  std::string file;  // Empty for the model's own weights.
  std::string module;
  int32_t outputs = 0;  // Of a kDense; the others keep the width.
  VectorFunction function = VectorFunction::kIdentity;
  bool adds_input = false;  // Through the module "residual", if the widths differ.
  float epsilon = 1e-5F;
};

// A head that is some rows of a language model's own, as Qwen3-Reranker's "yes" less its "no".
struct TokenHead {
  std::vector<std::string> texts;  // If the config spells them, for the front to look up.
  std::vector<Token> tokens;
  bool is_difference = false;  // One output: the second token's logit less the first's.
};

// The key of config.json under which the front tells workers what it found for `texts`.
inline constexpr std::string_view kLabelTokensKey = "classifier_token_ids";

struct TextConfig {
  bool lowercase = false;
  std::map<std::string, std::string, std::less<>> prompts;  // By name. Each goes before a text.
  std::string default_prompt;
  // Texts go through the chat template, with these variables, and a prompt is a system message.
  std::optional<json::object> as_messages;
};

struct PoolerConfig {
  std::vector<Pooling> modes = {Pooling::kLast};  // Their results lie end to end.
  bool skips_prompt = false;
  std::optional<TokenHead> token_head;
  std::vector<HeadLayer> head;

  std::vector<std::string> labels;  // One for each output of a classifier. An embedder has none.
  VectorFunction activation = VectorFunction::kNormalize;
  bool activates = true;  // Unless a request says otherwise.

  int32_t cut_to = 0;                          // Unless 0, so much is kept after the activation.
  bool matryoshka = false;                     // A request may cut an embedding short...
  std::vector<int32_t> matryoshka_dimensions;  // ...to one of these, or to any length if empty.
  Similarity similarity = Similarity::kCosine;

  TextConfig text;

  bool classifies() const { return !labels.empty(); }
  bool is_for_each_token() const { return modes.front() == Pooling::kAll; }
  // What a back end is asked for. What it cannot do itself is made from all the rows.
  Pooling on_device() const;
  bool reads_every_row() const { return on_device() != Pooling::kLast; }
  // Of the output, or of each token's.
  int32_t width(int32_t hidden_size) const;
};

// What config.json says of an embedder, or of a classifier's labels and activation.
PoolerConfig read_pooler_config(const Fields& fields, bool classifies);

// Makes it a classifier of `count` labels, with the activation that config.json gives or implies.
void set_labels(const Fields& fields, int32_t count, PoolerConfig& config);

// A class of torch.nn, by its full name.
VectorFunction read_torch_function(const Fields& fields, std::string_view key,
                                   VectorFunction fallback);

}  // namespace relight::checkpoint
