#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "front/text/tokenizer_files.h"

namespace relight::text {

// In Tokenizer::config, for a tokenizer of Mistral's own: which version of its prompts it is for,
// and what tekken.json says of the settings that they hold.
inline constexpr std::string_view kMistralVersionKey = "mistral_version";
inline constexpr std::string_view kMistralSettingsKey = "model_settings_builder";

// tekken.json, or a SentencePiece model whose name ends with its version, unless that is the first.
std::optional<std::string> find_mistral_tokenizer(const Folder& folder);

// As in mistral-common, no text spells a special token, and BOS goes before a text.
Result<TokenizerFiles> read_mistral_tokenizer(const Folder& folder, const std::string& name);

}  // namespace relight::text
