#include "commands/bench/random_text.h"

#include <algorithm>
#include <cctype>

namespace relight::bench {
namespace {

// Nearly every word encodes as the one token that it came from, so a second attempt is rare.
constexpr int kAttempts = 32;

bool is_word(std::string_view bytes) {
  return bytes.size() > 1 && bytes.front() == ' ' &&
         std::ranges::all_of(bytes.substr(1), [](unsigned char c) { return std::isalpha(c) != 0; });
}

}  // namespace

RandomText::RandomText(text::Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {
  for (Token token = 0; token < tokenizer_.size(); ++token) {
    std::string bytes = tokenizer_.token_bytes(token);
    if (is_word(bytes) && !tokenizer_.is_added(token)) words_.push_back(std::move(bytes));
  }
  // A vocabulary of bytes has no words, but there a letter is a token.
  if (words_.empty()) {
    for (char letter = 'a'; letter <= 'z'; ++letter) words_.emplace_back(1, letter);
  }
}

Result<std::string> RandomText::extend(const std::string& start, int32_t length,
                                       std::mt19937_64& random) const {
  std::uniform_int_distribution<size_t> any_word(0, words_.size() - 1);
  std::string text = start;
  std::vector<size_t> word_starts;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    int64_t missing = length - std::ssize(TRY(tokenizer_.encode(text, false)));
    if (missing == 0) break;
    for (; missing < 0 && !word_starts.empty(); ++missing) {
      text.resize(word_starts.back());
      word_starts.pop_back();
    }
    for (; missing > 0; --missing) {
      word_starts.push_back(text.size());
      text += words_[any_word(random)];
    }
  }
  return text;
}

}  // namespace relight::bench
