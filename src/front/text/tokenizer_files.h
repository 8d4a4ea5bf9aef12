#pragma once

#include <filesystem>
#include <string>

#include "common/base/files/folder.h"
#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

// What a model's tokenizer files say, of whichever generation of transformers they are.
struct TokenizerFiles {
  std::filesystem::path source;  // The file that holds the vocabulary, for errors.
  std::string definition;        // tokenizer.json, or the same made from older files.
  json::object changes;          // What the other files add to it, as the bridge takes them.
  std::string text_prefix;       // Goes before a text that is not empty.
  json::object config;           // See Tokenizer::config.
};

Result<TokenizerFiles> read_tokenizer_files(const Folder& folder);

}  // namespace relight::text
