#include "front/runs/mask_maker.h"

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>

#include "common/base/machine.h"

namespace relight::engine {
namespace {

constexpr Duration kLongestWait = std::chrono::milliseconds(2);
constexpr Duration kSlowestCopy = std::chrono::milliseconds(20);
constexpr int kSpareMaskThreads = 2;

Result<TokenMask> next_mask(GuidedChoice& choice, std::span<const Token> latest) {
  if (!choice.guide) choice.guide.emplace(choice.pattern->begin(std::exchange(choice.prompt, {})));
  for (const Token token : std::exchange(choice.earlier, {})) TRY(choice.guide->skip(token));
  const Time began = std::chrono::steady_clock::now();
  for (; latest.size() > 1; latest = latest.subspan(1)) TRY(choice.guide->skip(latest.front()));
  Result<TokenMask> mask = choice.guide->next(latest.empty() ? kNoToken : latest.front());
  choice.last_mask_took = std::chrono::steady_clock::now() - began;
  return mask;
}

bool allows(const TokenMask& mask, Token token) {
  return mask.empty() ||
         (token / 32 < std::ssize(mask) && (mask[token / 32] >> token % 32 & 1) != 0);
}

// As far as the grammar allows the guesses. A failure is left for the real token to meet.
std::vector<TokenMask> masks_after(GuidedChoice& choice, const TokenMask& first,
                                   std::span<const Token> guesses) {
  std::vector<TokenMask> masks;
  if (guesses.empty() || !choice.looks_ahead || !allows(first, guesses.front())) return masks;
  const Time began = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::steady_clock::now() - began; };
  Guide guide = choice.guide->clone();
  choice.looks_ahead = elapsed() < kSlowestCopy;
  for (const Token guess : guesses) {
    if (!masks.empty() && (!allows(masks.back(), guess) || elapsed() > kLongestWait)) break;
    Result<TokenMask> mask = guide.next(guess);
    if (!mask) break;
    masks.push_back(*std::move(mask));
  }
  return masks;
}

}  // namespace

MaskMaker::MaskMaker(EventLoop& loop, Fleet& fleet)
    : loop_(loop),
      fleet_(fleet),
      threads_(std::clamp(usable_cpu_count(), 2, 8), kSpareMaskThreads) {}

void MaskMaker::request(core::SequenceId id, const Tenant& tenant,
                        std::shared_ptr<GuidedChoice> choice, std::vector<Token> latest,
                        std::vector<Token> guesses) {
  const Duration expected = choice->last_mask_took;
  const uint64_t round = expected < kLongestWait ? round_ : 0;
  if (round != 0 && awaited_++ == 0) deadline_ = std::chrono::steady_clock::now() + kLongestWait;
  const auto make = [this, id, round, choice = std::move(choice), latest = std::move(latest),
                     guesses = std::move(guesses)] {
    Result<TokenMask> mask = next_mask(*choice, latest);
    auto later = mask ? masks_after(*choice, *mask, guesses) : std::vector<TokenMask>();
    loop_.post([this, id, round, mask = std::move(mask), later = std::move(later)]() mutable {
      if (round == round_) --awaited_;
      if (!mask) return fleet_.fail(id, mask.error());
      fleet_.set_mask(id, *std::move(mask), std::move(later));
    });
  };
  threads_.post(make, {.tenant = tenant.id(), .weight = tenant.weight(), .size = expected.count()});
}

Duration MaskMaker::worth_waiting() {
  if (awaited_ == 0) return {};
  const Duration left = deadline_ - std::chrono::steady_clock::now();
  if (left > Duration::zero()) return left;
  ++round_;
  awaited_ = 0;
  return {};
}

}  // namespace relight::engine
