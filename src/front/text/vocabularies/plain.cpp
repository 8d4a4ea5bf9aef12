#include "front/text/vocabularies/plain.h"

#include <sstream>
#include <string>

#include "front/text/json_fields.h"

namespace relight::text {
namespace {

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

Result<json::array> read_lines(const Folder& folder, std::string_view name) {
  std::istringstream text(TRY(folder.read_text(name)));
  json::array lines;
  for (std::string line; std::getline(text, line);) lines.emplace_back(line);
  return lines;
}

json::object byte_level(bool add_prefix_space, bool split_words) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", add_prefix_space},
          {"trim_offsets", false},
          {"use_regex", split_words}};
}

}  // namespace

Result<json::value> frame_text(std::string_view before, std::string_view after,
                               const json::object& config, const json::object& vocabulary) {
  json::array pieces;
  json::object tokens;
  const auto add = [&](std::string_view role) -> Result<void> {
    if (role.empty()) return {};
    const std::string_view token = string_or_empty(field(config, role));
    if (!vocabulary.contains(token)) {
      return configuration_error("The tokenizer's {}, \"{}\", is not in its vocabulary.", role,
                                 token);
    }
    pieces.push_back(json::object{{"SpecialToken", json::object{{"id", role}, {"type_id", 0}}}});
    tokens[role] = json::object{{"id", role},
                                {"ids", json::array(1, vocabulary.at(token))},
                                {"tokens", json::array(1, json::value(token))}};
    return {};
  };
  TRY(add(before));
  pieces.push_back(json::object{{"Sequence", json::object{{"id", "A"}, {"type_id", 0}}}});
  TRY(add(after));
  return json::object{{"type", "TemplateProcessing"},
                      {"single", pieces},
                      {"pair", pieces},
                      {"special_tokens", tokens}};
}

Result<json::value> read_byte_level_vocabulary(const Folder& folder, std::string_view family,
                                               const json::object& config) {
  if (family != "GPT2" && family != "Qwen2") {
    return configuration_error(
        "{} has no tokenizer.json, which a {} needs. transformers' AutoTokenizer.save_pretrained "
        "writes it.",
        folder.path().string(), string_or_empty(field(config, "tokenizer_class")));
  }
  json::object vocabulary = TRY(folder.read_json("vocab.json"));
  json::array merges;
  for (json::value& line : TRY(read_lines(folder, "merges.txt"))) {
    const std::string_view text = line.get_string();
    if (!text.empty() && !text.starts_with("#version")) merges.push_back(std::move(line));
  }
  const auto wants = [&](const char* key) { return bool_or(field(config, key), false); };

  json::object tokenizer;
  tokenizer["pre_tokenizer"] = byte_level(wants("add_prefix_space"), family == "GPT2");
  if (family == "Qwen2") {
    tokenizer["normalizer"] = json::object{{"type", "NFC"}};
    const json::object split = {{"type", "Split"},
                                {"pattern", json::object{{"Regex", kQwen2Words}}},
                                {"behavior", "Isolated"},
                                {"invert", false}};
    tokenizer["pre_tokenizer"] = json::object{
        {"type", "Sequence"}, {"pretokenizers", json::array{split, tokenizer["pre_tokenizer"]}}};
  }
  tokenizer["post_processor"] =
      TRY(frame_text(wants("add_bos_token") ? "bos_token" : "",
                     wants("add_eos_token") ? "eos_token" : "", config, vocabulary));
  tokenizer["decoder"] = byte_level(false, true);
  tokenizer["model"] = json::object{
      {"type", "BPE"}, {"vocab", std::move(vocabulary)}, {"merges", std::move(merges)}};
  return tokenizer;
}

Result<json::value> read_word_piece_vocabulary(const Folder& folder, const json::object& config) {
  json::object vocabulary;
  int64_t id = 0;
  for (const json::value& line : TRY(read_lines(folder, "vocab.txt"))) {
    vocabulary[line.get_string()] = id++;
  }
  json::object tokenizer;
  tokenizer["normalizer"] =
      json::object{{"type", "BertNormalizer"},
                   {"clean_text", true},
                   {"handle_chinese_chars", bool_or(field(config, "tokenize_chinese_chars"), true)},
                   {"strip_accents", field(config, "strip_accents")},
                   {"lowercase", bool_or(field(config, "do_lower_case"), true)}};
  tokenizer["pre_tokenizer"] = json::object{{"type", "BertPreTokenizer"}};
  json::value frame = TRY(frame_text("cls_token", "sep_token", config, vocabulary));
  json::array& pair = frame.at("pair").as_array();
  pair.push_back(json::object{{"Sequence", json::object{{"id", "B"}, {"type_id", 1}}}});
  pair.push_back(json::object{{"SpecialToken", json::object{{"id", "sep_token"}, {"type_id", 1}}}});
  tokenizer["post_processor"] = std::move(frame);
  tokenizer["decoder"] = json::object{{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  tokenizer["model"] = json::object{{"type", "WordPiece"},
                                    {"unk_token", field(config, "unk_token")},
                                    {"continuing_subword_prefix", "##"},
                                    {"max_input_chars_per_word", 100},
                                    {"vocab", std::move(vocabulary)}};
  return tokenizer;
}

}  // namespace relight::text
