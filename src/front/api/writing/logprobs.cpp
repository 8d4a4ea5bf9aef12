#include "front/api/writing/logprobs.h"

#include <algorithm>
#include <unordered_set>

namespace relight::api {
namespace {

// JSON has no infinity.
double floored(float logprob) { return std::max(-9999.0F, logprob); }

Object chat_entry(Token token, float logprob, const TokenNames& names) {
  Array bytes;
  for (const char byte : names.tokenizer.token_bytes(token)) bytes.add(static_cast<uint8_t>(byte));
  Object entry;
  entry.add("token", names(token)).add("logprob", floored(logprob)).add("bytes", bytes);
  return entry;
}

}  // namespace

std::string TokenNames::operator()(Token token) const {
  return as_ids ? fmt::format("token_id:{}", token) : tokenizer.token_text(token);
}

Array chat_logprobs(std::span<const ScoredToken> tokens, const TokenNames& names) {
  Array entries;
  for (const ScoredToken& scored : tokens) {
    Array top;
    for (const TokenLogprob& other : scored.top)
      top.add(chat_entry(other.token, other.logprob, names));
    entries.add(chat_entry(scored.token, scored.logprob, names).add("top_logprobs", top));
  }
  return entries;
}

Array prompt_logprobs(std::span<const ScoredToken> scores, const text::Tokenizer& tokenizer) {
  Array rows;
  rows.add(nullptr);
  for (const ScoredToken& scored : scores) {
    Object row;
    const auto add = [&](Token token, float logprob, int32_t rank) {
      row.add(std::to_string(token), Object()
                                         .add("logprob", floored(logprob))
                                         .add("rank", rank)
                                         .add("decoded_token", tokenizer.token_text(token)));
    };
    add(scored.token, scored.logprob, scored.rank);
    for (int32_t i = 0; i < std::ssize(scored.top); ++i) {
      if (scored.top[i].token != scored.token)
        add(scored.top[i].token, scored.top[i].logprob, i + 1);
    }
    rows.add(row);
  }
  return rows;
}

void CompletionLogprobs::add_unscored(Token token) {
  add_token(token);
  logprobs_.add(nullptr);
  tops_.add(nullptr);
}

void CompletionLogprobs::add(std::span<const ScoredToken> tokens) {
  for (const ScoredToken& scored : tokens) {
    add_token(scored.token);
    logprobs_.add(floored(scored.logprob));

    // Parts of characters all read as U+FFFD. The likeliest keeps the name, because evaluations
    // take this map's largest value for the greedy token's.
    Object top;
    std::unordered_set<std::string> seen;
    const auto add = [&](Token token, float logprob) {
      const auto [name, is_new] = seen.insert(names_(token));
      if (is_new) top.add(*name, floored(logprob));
    };
    for (const TokenLogprob& other : scored.top) add(other.token, other.logprob);
    add(scored.token, scored.logprob);
    tops_.add(top);
  }
}

Object CompletionLogprobs::finish() const {
  return Object()
      .add("text_offset", offsets_)
      .add("token_logprobs", logprobs_)
      .add("tokens", tokens_)
      .add("top_logprobs", tops_);
}

void CompletionLogprobs::add_token(Token token) {
  const std::string name = names_(token);
  tokens_.add(name);
  offsets_.add(offset_);
  offset_ += std::ranges::count_if(name, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace relight::api
