#include "front/text/tokenizer_files.h"

#include <array>
#include <cstdlib>
#include <map>
#include <string_view>

#include "front/text/json_fields.h"
#include "front/text/mistral/files.h"
#include "front/text/vocabularies/plain.h"
#include "front/text/vocabularies/ranked.h"

namespace relight::text {
namespace {

struct DefaultToken {
  std::string_view family;
  std::string_view role;
  std::string_view token;
};

// What transformers' classes assume where the files are silent.
constexpr auto kDefaultTokens = std::to_array<DefaultToken>({
    {"GPT2", "bos_token", "<|endoftext|>"},
    {"GPT2", "eos_token", "<|endoftext|>"},
    {"GPT2", "unk_token", "<|endoftext|>"},
    {"Qwen2", "eos_token", "<|endoftext|>"},
    {"Llama", "bos_token", "<s>"},
    {"Llama", "eos_token", "</s>"},
    {"Llama", "unk_token", "<unk>"},
    {"XLMRoberta", "bos_token", "<s>"},
    {"XLMRoberta", "eos_token", "</s>"},
    {"Bert", "unk_token", "[UNK]"},
    {"Bert", "sep_token", "[SEP]"},
    {"Bert", "pad_token", "[PAD]"},
    {"Bert", "cls_token", "[CLS]"},
    {"Bert", "mask_token", "[MASK]"},
});

std::string_view default_class(std::string_view model_type) {
  if (model_type == "gpt2") return "GPT2Tokenizer";
  if (model_type == "bert") return "BertTokenizer";
  if (model_type == "distilbert") return "DistilBertTokenizer";
  if (model_type == "xlm-roberta") return "XLMRobertaTokenizer";
  return "PreTrainedTokenizerFast";
}

// A token is written as a string, or as an object with its "content" and some of these options.
json::object added_token(const json::value& token, bool special) {
  return {
      {"content", string_or_empty(token.is_string() ? token : field(token, "content"))},
      {"single_word", bool_or(field(token, "single_word"), false)},
      {"lstrip", bool_or(field(token, "lstrip"), false)},
      {"rstrip", bool_or(field(token, "rstrip"), false)},
      {"normalized", bool_or(field(token, "normalized"), !special)},
      {"special", special},
  };
}

// Collects the tokens that `config` names as special, and leaves each there as a plain string.
json::array take_special_tokens(json::object& config) {
  json::array tokens;
  const auto take = [&](json::value& token) {
    json::object added = added_token(token, true);
    if (added["content"].get_string().empty()) return;
    token = added["content"];
    tokens.push_back(std::move(added));
  };
  for (auto& member : config) {
    if (member.key().ends_with("_token")) take(member.value());
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    json::value* extra = config.if_contains(key);
    if (extra != nullptr && extra->is_array()) {
      for (json::value& token : extra->get_array()) take(token);
    } else if (extra != nullptr && extra->is_object()) {
      for (auto& member : extra->get_object()) take(member.value());
    }
  }
  return tokens;
}

// In the order of their ids, because each new one takes the next.
json::array added_tokens(const json::object& config, const json::object& legacy_ids,
                         const json::array& special_tokens) {
  std::map<int64_t, json::object> by_id;
  if (const json::object* listed = field(config, "added_tokens_decoder").if_object()) {
    for (const auto& [id, token] : *listed) {
      by_id[std::strtoll(std::string(id).c_str(), nullptr, 10)] =
          added_token(token, bool_or(field(token, "special"), false));
    }
  }
  for (const auto& [content, id] : legacy_ids) {
    bool special = false;
    for (const json::value& token : special_tokens) {
      special |= string_or_empty(field(token, "content")) == std::string_view(content);
    }
    if (id.is_int64()) by_id[id.get_int64()] = added_token(json::value(content), special);
  }
  json::array tokens;
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  return tokens;
}

// Whatever tokenizer.json says, transformers lets these two settings decide where Llama 2's
// tokenizer puts a space: before the text, and under `legacy` after each special token too.
json::object llama_pre_tokenizer(const json::object& config) {
  const char* scheme = bool_or(field(config, "legacy"), false) ? "always" : "first";
  if (!bool_or(field(config, "add_prefix_space"), true)) scheme = "never";
  return {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
}

Result<void> read_definition(const Folder& folder, std::string_view family, TokenizerFiles& files) {
  const auto has = [&](const char* name) {
    files.source = folder.path_of(name);
    return folder.contains(name);
  };
  if (has("tokenizer.json")) {
    files.definition = TRY(folder.read_text("tokenizer.json"));
  } else if (has("vocab.json")) {
    files.definition = to_json(TRY(read_byte_level_vocabulary(folder, family, files.config)));
  } else if (has("vocab.txt")) {
    files.definition = to_json(TRY(read_word_piece_vocabulary(folder, files.config)));
  } else if (has("tiktoken.model")) {
    files.definition = to_json(TRY(read_kimi_vocabulary(folder, files.config)));
  } else {
    return configuration_error(
        "{} has no tokenizer.json, vocab.json, vocab.txt or tekken.json. Name a folder that has "
        "one with "
        "--tokenizer; transformers' AutoTokenizer.save_pretrained writes tokenizer.json.",
        folder.path().string());
  }
  return {};
}

}  // namespace

Result<TokenizerFiles> read_tokenizer_files(const Folder& folder) {
  if (!folder.contains("tokenizer.json")) {
    if (const auto name = find_mistral_tokenizer(folder))
      return read_mistral_tokenizer(folder, *name);
  }
  TokenizerFiles files;
  json::object& config = files.config;
  config = TRY(folder.read_optional_json("tokenizer_config.json"));
  config.erase("chat_template");

  json::object legacy_ids;
  if (!config.contains("added_tokens_decoder")) {
    const json::object roles = TRY(folder.read_optional_json("special_tokens_map.json"));
    for (const auto& [role, token] : roles) config[role] = token;
    legacy_ids = TRY(folder.read_optional_json("added_tokens.json"));
  }

  const json::object model = TRY(folder.read_optional_json("config.json"));
  const std::string_view model_type = string_or_empty(field(model, "model_type"));
  if (!config["tokenizer_class"].is_string()) config["tokenizer_class"] = default_class(model_type);
  const std::string_view name = config["tokenizer_class"].get_string();
  const std::string family(name.starts_with("DistilBert") ? "Bert"
                                                          : name.substr(0, name.find("Tokenizer")));
  for (const DefaultToken& fallback : kDefaultTokens) {
    if (fallback.family == family) config.emplace(fallback.role, fallback.token);
  }

  json::array special_tokens = take_special_tokens(config);
  TRY(read_definition(folder, family, files));
  if (files.source.filename() == "tokenizer.json") legacy_ids.clear();
  files.changes["added_tokens"] = added_tokens(config, legacy_ids, special_tokens);
  files.changes["special_tokens"] = std::move(special_tokens);
  // Mistral and Phi-3 name Llama's class too, but transformers takes their files as written.
  if ((family == "Llama" || family == "CodeLlama") && (model_type == "llama" || model.empty())) {
    files.changes["pre_tokenizer"] = llama_pre_tokenizer(config);
  }
  return files;
}

}  // namespace relight::text
