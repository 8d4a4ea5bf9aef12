#include "front/intake/prompt_encoder.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "common/base/numeric.h"

namespace relight::engine {
namespace {

// Tokenizing takes about a hundred bytes of memory for each byte of text, so text that could not
// fit the context by a wide margin is never tokenized.
size_t max_text_bytes(int32_t context) {
  constexpr int64_t kBytesPerToken = 16;
  return std::max(2 * kMiB, kBytesPerToken * context);
}

// At most `bytes` of `text`, in whole characters.
std::string_view shorten(std::string_view text, size_t bytes, Side side_to_drop) {
  if (text.size() <= bytes) return text;
  size_t cut = side_to_drop == Side::kLeft ? text.size() - bytes : bytes;
  while (cut > 0 && (text[cut] & 0xc0) == 0x80) --cut;
  return side_to_drop == Side::kLeft ? text.substr(cut) : text.substr(0, cut);
}

bool adds_special_tokens(const Prompt& prompt, const Tokenizing& tokenizing) {
  if (std::holds_alternative<std::vector<Token>>(prompt)) return false;
  return tokenizing.add_special_tokens.value_or(std::holds_alternative<std::string>(prompt));
}

Error too_long(const PromptRoom& room, size_t length, std::string_view unit) {
  const bool fills_context = std::cmp_equal(length, room.context);
  return invalid_request(room.field,
                         "This model's maximum context length is {} tokens. However, the input in "
                         "'{}' has {} {}{}. Shorten it, or set truncate_prompt_tokens.",
                         room.context, room.field, length, unit,
                         fills_context ? ", which leaves no room for a reply" : "");
}

}  // namespace

Result<std::optional<size_t>> truncated_length(const Tokenizing& tokenizing,
                                               const PromptRoom& room) {
  if (!tokenizing.truncate_to) return std::optional<size_t>();
  const int64_t asked = *tokenizing.truncate_to;
  if (asked == -1) return std::optional<size_t>(room.tokens_that_fit);
  if (asked >= 1 && asked <= room.context) {
    return std::optional<size_t>(std::min<int64_t>(asked, room.max_tokens));
  }
  return invalid_request("truncate_prompt_tokens",
                         "truncate_prompt_tokens must be -1, or from 1 to the maximum context "
                         "length of {}, but it is {}.",
                         room.context, asked);
}

PromptEncoder::PromptEncoder(const ServedModel& model) : model_(model) {
  const auto bare = model.tokenizer.encode("a", false);
  const auto framed = model.tokenizer.encode("a", true);
  if (!bare || !framed || bare->empty()) return;
  if (const auto found = std::ranges::search(*framed, *bare)) {
    leading_ = found.begin() - framed->begin();
    trailing_ = framed->end() - found.end();
  }
}

Result<EncodedPrompt> PromptEncoder::encode(const Prompt& prompt,
                                            const Tokenizing& tokenizing) const {
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
    return EncodedPrompt{.tokens = *tokens};
  }
  text::SeparatedPrompt written = TRY(text_of(prompt));
  std::string& text = written.text;
  if (const size_t limit = max_text_bytes(model_.max_model_len); text.size() > limit) {
    return make_error(ErrorKind::kTooLarge,
                      "The prompt has {} bytes, and at most {} are tokenized; split it.",
                      text.size(), limit);
  }
  auto tokens = TRY(tokenize(written, text, adds_special_tokens(prompt, tokenizing)));
  return EncodedPrompt{.tokens = std::move(tokens), .text = std::move(text)};
}

Result<EncodedPrompt> PromptEncoder::encode_to_fit(const Prompt& prompt,
                                                   const Tokenizing& tokenizing,
                                                   const PromptRoom& room) const {
  const std::optional<size_t> keep = TRY(truncated_length(tokenizing, room));
  const Side side = tokenizing.truncation_side.value_or(room.side_to_drop);
  const bool framed = adds_special_tokens(prompt, tokenizing);

  EncodedPrompt encoded;
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
    encoded.tokens = *tokens;
  } else {
    text::SeparatedPrompt written = TRY(text_of(prompt));
    const size_t limit = max_text_bytes(room.context);
    if (written.text.size() > limit && !keep) return too_long(room, written.text.size(), "bytes");
    encoded.tokens = TRY(tokenize(written, shorten(written.text, limit, side), framed));
    encoded.text = std::move(written.text);
  }
  if (keep) truncate(encoded.tokens, *keep, side, framed);

  if (encoded.tokens.empty()) {
    return invalid_request(room.field, "'{}' cannot be empty.", room.field);
  }
  if (std::ssize(encoded.tokens) > room.max_tokens) {
    return too_long(room, encoded.tokens.size(), "tokens");
  }
  TRY(check_vocabulary(encoded.tokens, room.field));
  return encoded;
}

Result<std::vector<Token>> PromptEncoder::encode_part(std::string_view text, const PromptRoom& room,
                                                      bool may_cut, Side side_to_drop) const {
  const size_t limit = max_text_bytes(room.context);
  if (text.size() > limit && !may_cut) return too_long(room, text.size(), "bytes");
  return model_.tokenizer.encode(shorten(text, limit, side_to_drop), /*add_special_tokens=*/false);
}

Result<text::SeparatedPrompt> PromptEncoder::text_of(const Prompt& prompt) const {
  const auto* chat = std::get_if<text::Chat>(&prompt);
  if (chat == nullptr) return text::SeparatedPrompt{.text = std::get<std::string>(prompt)};
  if (const auto* mistral = model_.chat_template.mistral_prompts()) return mistral->build(*chat);
  std::string rendered = TRY(model_.chat_template.render(*chat));
  return text::SeparatedPrompt{.text = std::move(rendered)};
}

Result<std::vector<Token>> PromptEncoder::tokenize(const text::SeparatedPrompt& written,
                                                   std::string_view kept, bool framed) const {
  if (written.pieces.empty()) return model_.tokenizer.encode(kept, framed);
  return written.encode(model_.tokenizer, kept);
}

Result<void> PromptEncoder::check_vocabulary(const std::vector<Token>& tokens,
                                             const std::string& field) const {
  const int32_t vocabulary = model_.config.vocabulary;
  const auto stray =
      std::ranges::find_if(tokens, [&](Token token) { return token < 0 || token >= vocabulary; });
  if (stray == tokens.end()) return {};
  return invalid_request(field, "'{}' holds the token id {}, but the vocabulary runs from 0 to {}.",
                         field, *stray, vocabulary - 1);
}

void PromptEncoder::truncate(std::vector<Token>& tokens, size_t length, Side side,
                             bool framed) const {
  if (tokens.size() <= length) return;
  const size_t excess = tokens.size() - length;
  const bool keeps_frame = framed && length > leading_ + trailing_;
  const auto first = side == Side::kLeft ? tokens.begin() + (keeps_frame ? leading_ : 0)
                                         : tokens.end() - (keeps_frame ? trailing_ : 0) - excess;
  tokens.erase(first, first + excess);
}

}  // namespace relight::engine
