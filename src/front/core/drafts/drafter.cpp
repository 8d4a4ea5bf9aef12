#include "front/core/drafts/drafter.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "common/base/numeric.h"

namespace relight::core {
namespace {

constexpr int kMaxCandidates = 32;
// A guessed token is worth its share of a step if it is accepted at least this often.
constexpr double kBreakEven = 0.3;
constexpr double kWeightOfLatest = 0.125;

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

std::vector<Token> PacedDrafter::propose(std::span<const Token> tokens, int32_t limit) {
  judge_last_guess(tokens);
  int32_t worthwhile = 0;
  while (worthwhile < limit && std::pow(accuracy_, worthwhile + 1) >= kBreakEven) ++worthwhile;
  guess_ = drafter_->propose(tokens, std::max(worthwhile, 1));
  guessed_at_ = tokens.size();
  return worthwhile > 0 ? guess_ : std::vector<Token>();
}

void PacedDrafter::judge_last_guess(std::span<const Token> tokens) {
  const std::span<const Token> actual = tokens.subspan(guessed_at_);
  for (size_t i = 0; i < std::min(guess_.size(), actual.size()); ++i) {
    const bool right = guess_[i] == actual[i];
    accuracy_ += kWeightOfLatest * ((right ? 1 : 0) - accuracy_);
    if (!right) return;
  }
}

}  // namespace relight::core
