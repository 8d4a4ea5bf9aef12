#include "front/text/vocabularies/ranked.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "front/text/json_fields.h"

namespace relight::text {
namespace {

constexpr std::string_view kKimiWords =
    R"([\p{Han}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Byte-level vocabularies spell the printable bytes of Latin-1 as themselves, and the others, in
// order, as the characters from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  for (int byte = 0, next = 0x100; byte < 256; ++byte) {
    const bool printable = (byte >= '!' && byte <= '~') || (byte >= 0xa1 && byte != 0xad);
    const int code = printable ? byte : next++;
    if (code >= 0x80) spellings[byte] += static_cast<char>(0xc0 | code >> 6);
    spellings[byte] += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3f));
  }
  return spellings;
}

std::optional<std::string> spell_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  static const std::array<std::string, 256> spellings = byte_spellings();
  std::string spelled;
  uint32_t bits = 0;
  int held = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return {};
    bits = bits << 6 | value;
    held += 6;
    if (held >= 8) spelled += spellings[bits >> (held -= 8) & 0xff];
  }
  if (spelled.empty()) return {};
  return spelled;
}

}  // namespace

json::array merges_in_order(const std::vector<std::string>& tokens) {
  constexpr size_t kLongestMerged = 4096;  // Trying every cut takes the square of the length.
  std::unordered_map<std::string_view, size_t> places;
  for (const std::string& token : tokens) places.emplace(token, places.size());
  json::array merges;
  for (const std::string_view token : tokens) {
    std::vector<std::tuple<size_t, size_t, size_t>> cuts;
    for (size_t cut = 1; cut < token.size() && token.size() <= kLongestMerged; ++cut) {
      const auto left = places.find(token.substr(0, cut));
      const auto right = left == places.end() ? left : places.find(token.substr(cut));
      if (right != places.end()) cuts.emplace_back(left->second, right->second, cut);
    }
    std::ranges::sort(cuts);
    for (const auto& [left, right, cut] : cuts) {
      merges.push_back(json::array{token.substr(0, cut), token.substr(cut)});
    }
  }
  return merges;
}

Result<json::object> ranked_tokenizer(const std::vector<std::string_view>& tokens, int64_t first_id,
                                      json::object others, std::string_view pattern) {
  std::vector<std::string> spelled;
  for (const std::string_view token : tokens) {
    const std::optional<std::string> spelling = spell_base64(token);
    if (!spelling || !others.emplace(*spelling, first_id + std::ssize(spelled)).second) {
      return configuration_error("the token of rank {} is not base 64, or is there twice",
                                 spelled.size());
    }
    spelled.push_back(*spelling);
  }
  const json::object split{{"type", "Split"},
                           {"pattern", json::object{{"Regex", pattern}}},
                           {"behavior", "Isolated"},
                           {"invert", false}};
  const json::object bytes{{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", false},
                           {"use_regex", false}};
  json::object model{{"type", "BPE"}, {"ignore_merges", true}};
  model["vocab"] = std::move(others);
  model["merges"] = merges_in_order(spelled);
  json::object tokenizer;
  tokenizer["pre_tokenizer"] =
      json::object{{"type", "Sequence"}, {"pretokenizers", json::array{split, bytes}}};
  tokenizer["decoder"] = bytes;
  tokenizer["model"] = std::move(model);
  return tokenizer;
}

Result<json::value> read_kimi_vocabulary(const Folder& folder, json::object& config) {
  constexpr std::string_view kFile = "tiktoken.model";
  constexpr size_t kReservedTokens = 256;
  if (to_json(field(config, "auto_map")).find("tokenization_kimi.") == std::string::npos) {
    return configuration_error(
        "{} needs its own code, and Relight knows only what Kimi's does. Name a folder that has a "
        "tokenizer.json with --tokenizer.",
        folder.path_of(kFile));
  }
  const std::string text = TRY(folder.read_text(kFile));
  std::vector<std::string_view> tokens;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.empty()) continue;
    if (!line.ends_with(fmt::format(" {}", tokens.size()))) {
      return configuration_error("{} lacks the token of rank {}.", folder.path_of(kFile),
                                 tokens.size());
    }
    tokens.push_back(line.substr(0, line.find(' ')));
  }
  json::value& listed = config["added_tokens_decoder"];
  json::object& added = listed.is_object() ? listed.get_object() : listed.emplace_object();
  json::object others;
  for (size_t id = tokens.size(); id < tokens.size() + kReservedTokens; ++id) {
    const json::object unused{{"content", fmt::format("<|reserved_token_{}|>", id)}};
    const json::value& token = added.emplace(std::to_string(id), unused).first->value();
    others[string_or_empty(field(token, "content"))] = id;
  }
  Result<json::object> tokenizer = ranked_tokenizer(tokens, 0, std::move(others), kKimiWords);
  if (!tokenizer) {
    return configuration_error("Cannot use {}: {}.", folder.path_of(kFile),
                               tokenizer.error().message);
  }
  return json::value(*std::move(tokenizer));
}

}  // namespace relight::text
