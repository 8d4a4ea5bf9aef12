#include "common/options/files/file_formats.h"

#include <initializer_list>

namespace relight::options {

std::vector<std::string> hidden_files(const ModelSettings& model) {
  using Patterns = std::initializer_list<const char*>;
  std::vector<std::string> hidden;
  const auto choose = [&](FileFormat format, Patterns of_transformers, Patterns of_mistral) {
    if (format == FileFormat::kAuto) return;
    const Patterns others = format == FileFormat::kMistral ? of_transformers : of_mistral;
    hidden.insert(hidden.end(), others.begin(), others.end());
  };
  choose(model.config_format, {"config.json"}, {"params.json"});
  choose(model.load_format, {"model*.safetensors*"}, {"consolidated*"});
  choose(model.tokenizer_mode,
         {"tokenizer*.json", "vocab.*", "tiktoken.model", "special_tokens_map.json",
          "chat_template.*"},
         {"tekken*.json", "tokenizer.model", "*.model.v*"});
  return hidden;
}

}  // namespace relight::options
