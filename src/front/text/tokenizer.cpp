#include "front/text/tokenizer.h"

#include <malloc.h>

#include <algorithm>

#include "common/base/utf8.h"
#include "front/text/bridge/bridge.h"
#include "front/text/detokenizer.h"
#include "front/text/json_fields.h"
#include "front/text/tokenizer_files.h"

namespace relight::text {

struct Tokenizer::State {
  bridge::Handle<bridge::Tokenizer> handle;
  bridge::Extent extent{};
  json::object config;
  std::string text_prefix;
};

Result<Tokenizer> Tokenizer::load(const Folder& folder, bool lowercase) {
  auto state = std::make_shared<State>();
  {
    Result<TokenizerFiles> files = read_tokenizer_files(folder);
    if (!files) return configuration_error("{}", files.error().message);
    files->changes["lowercase"] = lowercase;
    std::string reason;
    state->handle.reset(bridge::relight_tokenizer_new(bridge::text(files->definition),
                                                      bridge::text(to_json(files->changes)),
                                                      bridge::into(reason)));
    if (!state->handle) {
      return configuration_error(
          "Cannot load {}: {}. Download the file again, or pass --tokenizer.",
          files->source.string(), reason);
    }
    state->config = std::move(files->config);
    state->text_prefix = std::move(files->text_prefix);
  }
  state->extent = bridge::relight_tokenizer_extent(state->handle.get());
  // Parsing takes several times the memory that is kept, in pieces too small to return themselves.
  ::malloc_trim(0);
  return Tokenizer(std::move(state));
}

Result<std::vector<Token>> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  std::string prefixed;
  if (!text.empty() && !state_->text_prefix.empty()) {
    prefixed = state_->text_prefix + std::string(text);
    text = prefixed;
  }
  std::vector<Token> tokens;
  std::string reason;
  if (!bridge::relight_tokenizer_encode(&handle(), bridge::text(text), add_special_tokens,
                                        bridge::into(tokens), bridge::into(reason))) {
    return invalid_request("", "The text cannot be tokenized: {}.", reason);
  }
  return tokens;
}

PairFrame Tokenizer::pair_frame() const {
  std::vector<Token> tokens;
  std::vector<int32_t> types;
  bridge::relight_tokenizer_frame_pair(&handle(), bridge::into(tokens), bridge::into(types));
  if (std::ranges::count(tokens, kNoToken) != 2) return {};
  const auto first = std::ranges::find(tokens, kNoToken);
  const auto second = std::find(first + 1, tokens.end(), kNoToken);
  // transformers hands a model the types only if the tokenizer's class or config lists them.
  const json::array* inputs = field(config(), "model_input_names").if_array();
  const bool is_listed =
      inputs != nullptr ? std::ranges::count(*inputs, json::value("token_type_ids")) > 0
                        : string_or_empty(field(config(), "tokenizer_class")).starts_with("Bert");
  return {.before = {tokens.begin(), first},
          .between = {first + 1, second},
          .after = {second + 1, tokens.end()},
          .has_types = is_listed && types[second - tokens.begin()] == 1};
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, {}, {.skip_special_tokens = skip_special_tokens});
  std::string text;
  for (const Token token : tokens) text += detokenizer.push(token);
  return text + detokenizer.flush();
}

std::string Tokenizer::token_string(Token token) const {
  std::string string;
  bridge::relight_token_string(&handle(), token, bridge::into(string));
  return string;
}

std::string Tokenizer::token_bytes(Token token) const {
  std::string bytes;
  bridge::relight_token_bytes(&handle(), token, false, bridge::into(bytes));
  return bytes;
}

std::string Tokenizer::token_text(Token token) const { return to_valid_utf8(token_bytes(token)); }

std::optional<Token> Tokenizer::find(std::string_view token_string) const {
  Token token = kNoToken;
  if (!bridge::relight_token_find(&handle(), bridge::text(token_string), &token)) return {};
  return token;
}

bool Tokenizer::is_added(Token token) const {
  return bridge::relight_token_kind(&handle(), token) >= bridge::TokenKind::kAdded;
}

bool Tokenizer::is_special(Token token) const {
  return bridge::relight_token_kind(&handle(), token) == bridge::TokenKind::kSpecial;
}

int32_t Tokenizer::size() const { return state_->extent.size; }

std::optional<Token> Tokenizer::bos() const {
  return find(string_or_empty(field(config(), "bos_token")));
}

std::optional<Token> Tokenizer::eos() const {
  return find(string_or_empty(field(config(), "eos_token")));
}

int32_t Tokenizer::longest_token_bytes() const { return state_->extent.longest_token_bytes; }

const json::object& Tokenizer::config() const { return state_->config; }

const bridge::Tokenizer& Tokenizer::handle() const { return *state_->handle; }

}  // namespace relight::text
