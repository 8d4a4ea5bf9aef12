#include "front/text/mistral/files.h"

#include <array>
#include <vector>

#include "front/text/json_fields.h"
#include "front/text/vocabularies/plain.h"
#include "front/text/vocabularies/ranked.h"
#include "front/text/vocabularies/sentencepiece.h"

namespace relight::text {
namespace {

// What tekken.json means if it lists none.
constexpr auto kFirstTekkenTokens = std::to_array<std::string_view>({"<unk>",
                                                                     "<s>",
                                                                     "</s>",
                                                                     "[INST]",
                                                                     "[/INST]",
                                                                     "[AVAILABLE_TOOLS]",
                                                                     "[/AVAILABLE_TOOLS]",
                                                                     "[TOOL_RESULTS]",
                                                                     "[/TOOL_RESULTS]",
                                                                     "[TOOL_CALLS]",
                                                                     "[IMG]",
                                                                     "<pad>",
                                                                     "[IMG_BREAK]",
                                                                     "[IMG_END]",
                                                                     "[PREFIX]",
                                                                     "[MIDDLE]",
                                                                     "[SUFFIX]",
                                                                     "[SYSTEM_PROMPT]",
                                                                     "[/SYSTEM_PROMPT]",
                                                                     "[TOOL_CONTENT]"});

Result<int> mistral_version(std::string_view spelling) {
  for (const int version : {1, 2, 3, 7, 11, 13, 15}) {
    if (spelling == fmt::format("v{}", version)) return version;
  }
  return configuration_error(
      "its version is '{}', and Relight knows v1, v2, v3, v7, v11, v13 and v15", spelling);
}

Result<json::object> tekken_tokenizer(const json::object& file, int version) {
  constexpr int64_t kMostSpecialTokens = 1 << 16;
  const json::value& config = field(file, "config");
  const json::array& listed = array_or_empty(field(file, "vocab"));
  const int64_t* size = field(config, "default_vocab_size").if_int64();
  const int64_t* specials = field(config, "default_num_special_tokens").if_int64();
  if (size == nullptr || specials == nullptr || *specials < 0 || *specials > kMostSpecialTokens ||
      *size < *specials || *size - *specials > std::ssize(listed)) {
    return configuration_error("the sizes in its config do not fit its vocab");
  }
  std::vector<std::string_view> names;
  for (const json::value& token : array_or_empty(field(file, "special_tokens"))) {
    if (field(token, "rank") != names.size())
      return configuration_error("its special_tokens are out of order");
    names.push_back(string_or_empty(field(token, "token_str")));
  }
  if (names.empty() && version <= 7)
    names.assign(kFirstTekkenTokens.begin(), kFirstTekkenTokens.end());

  json::object others;
  json::array added;
  for (int64_t id = 0; id < *specials; ++id) {
    const std::string name =
        id < std::ssize(names) ? std::string(names[id]) : fmt::format("<SPECIAL_{}>", id);
    others[name] = id;
    added.push_back(json::object{{"content", name}, {"special", true}});
  }
  std::vector<std::string_view> tokens;
  for (int64_t rank = 0; rank < *size - *specials; ++rank) {
    if (field(listed[rank], "rank") != rank)
      return configuration_error("its vocab is out of order");
    tokens.push_back(string_or_empty(field(listed[rank], "token_bytes")));
  }
  json::object tokenizer = TRY(ranked_tokenizer(tokens, *specials, std::move(others),
                                                string_or_empty(field(config, "pattern"))));
  tokenizer["added_tokens"] = std::move(added);
  return tokenizer;
}

// Its errors are clauses.
Result<TokenizerFiles> translate_mistral_tokenizer(std::string_view name, std::string_view bytes) {
  TokenizerFiles files;
  files.config = {
      {"tokenizer_class", "MistralCommonBackend"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}};
  json::object tokenizer;
  if (name.ends_with(".json")) {
    const json::object file = TRY(parse_json_object(bytes, "it"));
    const int version =
        TRY(mistral_version(string_or_empty(field(field(file, "config"), "version"))));
    files.config[kMistralVersionKey] = version;
    files.config[kMistralSettingsKey] = field(file, kMistralSettingsKey);
    tokenizer = TRY(tekken_tokenizer(file, version));
  } else {
    const std::string_view ending =
        name.ends_with(".model") ? "v1" : name.substr(name.rfind('.') + 1);
    files.config[kMistralVersionKey] = TRY(mistral_version(ending.substr(0, ending.find('m'))));
    tokenizer = TRY(sentencepiece_tokenizer(bytes));
    files.text_prefix = " ";
  }
  for (json::value& token : tokenizer["added_tokens"].get_array()) {
    for (const char* option : {"single_word", "lstrip", "rstrip", "normalized"})
      token.get_object()[option] = false;
  }
  files.changes = {{"special_tokens", json::array()}, {"special_tokens_are_text", true}};
  files.changes["added_tokens"] = std::move(tokenizer["added_tokens"]);
  tokenizer.erase("added_tokens");
  const json::object& vocabulary = tokenizer["model"].at("vocab").get_object();
  json::value framing = TRY(frame_text("bos_token", "", files.config, vocabulary));
  tokenizer["post_processor"] = std::move(framing);
  files.definition = to_json(json::value(std::move(tokenizer)));
  return files;
}

}  // namespace

std::optional<std::string> find_mistral_tokenizer(const Folder& folder) {
  if (folder.contains("tekken.json")) return "tekken.json";
  for (const std::string_view ending :
       {".model.v7m1", ".model.v7", ".model.v3", ".model.v2", ".model.v1"}) {
    const std::vector<std::string> names = folder.list("", ending);
    if (!names.empty()) return names.front();
  }
  // Llama's has this name too, but comes with a config of transformers.
  if (folder.contains("tokenizer.model") && !folder.contains("tokenizer_config.json")) {
    return "tokenizer.model";
  }
  return {};
}

Result<TokenizerFiles> read_mistral_tokenizer(const Folder& folder, const std::string& name) {
  const std::string bytes =
      TRY(name.ends_with(".json") ? folder.read_text(name) : folder.read(name));
  Result<TokenizerFiles> files = translate_mistral_tokenizer(name, bytes);
  if (!files) {
    const std::string& why = files.error().message;
    return configuration_error("Cannot use {}: {}{}", folder.path_of(name), why,
                               why.ends_with('.') ? "" : ".");
  }
  files->source = folder.path_of(name);
  return files;
}

}  // namespace relight::text
