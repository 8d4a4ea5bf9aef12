#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/files/pinned_folder.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/generation_config.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/options/settings.h"
#include "front/deployment/adapters.h"
#include "front/deployment/pinning.h"
#include "front/deployment/served_draft.h"
#include "front/pictures/processor.h"
#include "front/text/chat_template.h"
#include "front/text/reply_format.h"
#include "front/text/tokenizer.h"

namespace relight::engine {

// How a classifier is given a query and a document: between the tokenizer's special tokens, end to
// end, or through the chat template.
enum class PairStyle : uint8_t { kFramed, kJoined, kRendered };

// All that the front knows of the model: the checkpoint's own word, with the flags' overrides.
struct ServedModel {
  std::vector<std::string> names;
  std::shared_ptr<PinnedFolder> files;  // What workers read.
  // What only the front reads, which other hosts need not have.
  std::vector<std::shared_ptr<PinnedFolder>> text_files;
  checkpoint::ModelConfig config;
  json::object overrides;  // Of config.json, for the workers.
  checkpoint::GenerationConfig generation;
  text::Tokenizer tokenizer;
  text::ChatTemplate chat_template;

  text::ReplyFormat reply_format;
  std::vector<Token> eos_tokens;
  bool generates = false;
  PairStyle pair_style = PairStyle::kFramed;
  int32_t max_model_len = 0;  // With `--max-model-len auto`, memory may allow less.
  ServedDraft draft;

  std::optional<pictures::Processor> processor;  // If it is served with its vision tower.
  std::string why_text_only;                     // Otherwise, as a clause.
};

// Of all the files that answers depend on, wherever they are.
uint64_t digest_of(const ServedModel& model, std::span<const AdapterRef> adapters);

// Downloads the model if need be. Of the weights it reads only headers and small tensors.
Result<ServedModel> load_served_model(const options::Settings& settings, Pins& pins);

}  // namespace relight::engine
