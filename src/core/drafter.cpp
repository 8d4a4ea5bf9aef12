#include "core/drafter.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/numeric.h"

namespace relight::core {
namespace {

constexpr int kMaxCandidates = 32;
constexpr int32_t kLongestRest = 32;

// Each position is indexed once, by the shortest n-gram that ends there. A position is named by the
// number of tokens before it, so 0 can stand for none.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(int32_t min_ngram, int32_t max_ngram)
      : min_ngram_(std::max(min_ngram, 1)),
        max_ngram_(std::max(max_ngram, min_ngram_)),
        earlier_(min_ngram_) {}

  std::vector<Token> propose(std::span<const Token> tokens, int32_t limit) override {
    if (std::ssize(tokens) <= min_ngram_) return {};
    index(tokens);
    const size_t source = best_match(tokens);
    std::vector<Token> draft;
    if (source == 0) return draft;
    // A match that runs into the present repeats itself.
    const std::span<const Token> period = tokens.subspan(source);
    for (int32_t i = 0; i < limit; ++i) draft.push_back(period[i % period.size()]);
    return draft;
  }

 private:
  void index(std::span<const Token> tokens) {
    for (size_t end = earlier_.size(); end <= tokens.size(); ++end) {
      uint64_t key = 0;
      for (Token token : tokens.subspan(end - min_ngram_, min_ngram_)) key = mix_bits(key + token);
      earlier_.push_back(std::exchange(latest_[key], static_cast<int32_t>(end)));
    }
  }

  int32_t best_match(std::span<const Token> tokens) const {
    int32_t best = 0;
    int32_t best_length = min_ngram_ - 1;
    int32_t end = earlier_[tokens.size()];
    for (int tried = 0; end > 0 && tried < kMaxCandidates; ++tried, end = earlier_[end]) {
      const int32_t most = std::min(max_ngram_, end);
      int32_t length = 0;
      while (length < most && tokens[end - 1 - length] == tokens.rbegin()[length]) ++length;
      if (length <= best_length) continue;
      best = end;
      best_length = length;
    }
    return best;
  }

  int32_t min_ngram_;
  int32_t max_ngram_;
  std::unordered_map<uint64_t, int32_t> latest_;
  std::vector<int32_t> earlier_;  // For each position, the one before it with the same n-gram.
};

}  // namespace

std::unique_ptr<Drafter> make_ngram_drafter(int32_t min_ngram, int32_t max_ngram) {
  return std::make_unique<NgramDrafter>(min_ngram, max_ngram);
}

PacedDrafter::PacedDrafter(std::unique_ptr<Drafter> drafter, int32_t max_tokens)
    : drafter_(std::move(drafter)), max_tokens_(max_tokens), tokens_(std::min(max_tokens, 2)) {}

std::vector<Token> PacedDrafter::propose(std::span<const Token> tokens, int32_t limit) {
  if (rest_ == 0) return drafter_->propose(tokens, std::min(limit, tokens_));
  --rest_;
  return {};
}

void PacedDrafter::on_verified(int32_t drafted, int32_t accepted) {
  tokens_ = std::min(max_tokens_, accepted == drafted ? 2 * tokens_ : accepted + 1);
  if (accepted > 0) {
    next_rest_ = std::max(next_rest_ / 2, 1);
  } else {
    rest_ = next_rest_;
    next_rest_ = std::min(2 * next_rest_, kLongestRest);
  }
}

}  // namespace relight::core
