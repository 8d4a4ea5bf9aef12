#include "front/text/detokenizer.h"

#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

#include "common/base/utf8.h"
#include "front/text/bridge/bridge.h"

namespace relight::text {
namespace {

// Enough for the first three bytes of a character, and some special tokens among them.
constexpr size_t kPromptTail = 8;

// How many bytes at the end are a character that lacks some of its own.
size_t unfinished_bytes(std::string_view bytes) {
  for (size_t count = 1; count <= std::min<size_t>(3, bytes.size()); ++count) {
    const size_t length = std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - count]));
    if (length != 1) return length > count && length <= 4 ? count : 0;
  }
  return 0;
}

}  // namespace

Detokenizer::Detokenizer(Tokenizer tokenizer, std::span<const Token> prompt, Options options)
    : tokenizer_(std::move(tokenizer)), options_(options), at_start_(prompt.size() <= kPromptTail) {
  for (const Token token : prompt.last(std::min(prompt.size(), kPromptTail))) push(token);
  after_added_token_ = false;
}

std::string Detokenizer::push(Token token) {
  const bridge::Tokenizer* handle = &tokenizer_.handle();
  const bridge::TokenKind kind = bridge::relight_token_kind(handle, token);
  if (kind == bridge::TokenKind::kUnknown) return {};
  if (kind == bridge::TokenKind::kSpecial && options_.skip_special_tokens &&
      std::ranges::count(options_.kept_tokens, token) == 0) {
    return {};
  }

  const bool added = kind != bridge::TokenKind::kPlain;
  const bool abuts = std::exchange(after_added_token_, added) && added &&
                     !options_.spaces_between_special_tokens && !options_.skip_special_tokens;
  std::string bytes = std::move(unfinished_);
  if (abuts) {
    bridge::relight_token_string(handle, token, bridge::into(bytes));
  } else {
    bridge::relight_token_bytes(handle, token, at_start_, bridge::into(bytes));
  }
  at_start_ = false;

  const size_t whole = bytes.size() - unfinished_bytes(bytes);
  unfinished_ = bytes.substr(whole);
  return to_valid_utf8(std::string_view(bytes).substr(0, whole));
}

std::string Detokenizer::flush() { return to_valid_utf8(std::exchange(unfinished_, {})); }

}  // namespace relight::text
