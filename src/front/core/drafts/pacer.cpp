#include "front/core/drafts/pacer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace relight::core {
namespace {

// Evidence fades and these hopes do not, so a draft that has stopped paying is tried now and then,
// at a cost of about a hundredth of the time.
constexpr double kHopedAcceptance = 0.7;
constexpr double kWeightOfHope = 8;
constexpr double kFadeOfAllInAStep = 0.995;
constexpr double kWeightOfOthers = 6;
constexpr double kFadeOfOneInARow = 0.96;

// Of the model's time. It is believed until the draft has run so often.
constexpr double kHopedDraftCost = 0.1;
constexpr int32_t kTrialSteps = 4;

// A smaller saving could be the estimates' own error.
constexpr double kLeastSaving = 0.05;
// Reading a backlog is a sure cost, and what it will save is a hope.
constexpr double kLeastRepayment = 2;
constexpr double kWeightOfLatestReply = 0.25;

}  // namespace

void DraftPacer::allot(std::span<Bid> bids, int32_t steps) const {
  if (bids.empty() || !model_.seconds(1)) return;
  const double saving = grant(bids, steps);
  const auto drafting = std::ranges::count_if(bids, [](const Bid& bid) { return bid.granted > 0; });
  if (drafting == 0) return;

  // Reading a backlog must be repaid by what the rest of that reply saves.
  const double round_seconds = steps * *model_.seconds(1.0 * bids.size() / steps);
  bool withdrawn = false;
  for (Bid& bid : bids) {
    const double repayment = bid.remaining * saving * round_seconds / drafting;
    if (kLeastRepayment * backlog_seconds(bid.backlog) <= repayment) continue;
    withdrawn |= bid.granted > 0;
    bid.most = 0;
  }
  if (withdrawn) grant(bids, steps);
}

// A guess is worth the chance that it and those before it are all right. This takes guesses in
// order of worth, and keeps as many as gave the best rate.
double DraftPacer::grant(std::span<Bid> bids, int32_t steps) const {
  struct Guess {
    double worth = 0;
    int32_t depth = 0;
    Bid* bid = nullptr;
  };
  std::vector<Guess> guesses;
  std::vector<int32_t> rows_at_depth;
  for (Bid& bid : bids) {
    bid.granted = 0;
    rows_at_depth.resize(std::max<size_t>(rows_at_depth.size(), bid.most));
    double worth = 1;
    for (int32_t depth = 0; depth < bid.most; ++depth) {
      guesses.push_back({worth *= bid.acceptance, depth, &bid});
    }
  }
  std::ranges::stable_sort(guesses, std::greater(), &Guess::worth);

  const auto batch = static_cast<double>(bids.size());
  const auto draft_pass = [&](int32_t rows) {
    return rows == 0 ? 0 : draft_seconds(std::max(1.0 * rows / steps, 1.0));
  };
  const double plain_rate = batch / *model_.seconds(batch / steps);
  double best_rate = plain_rate / (1 - kLeastSaving);
  size_t best_count = 0;
  double tokens = batch;
  double drafting = 0;
  for (size_t count = 1; count <= guesses.size(); ++count) {
    const Guess& guess = guesses[count - 1];
    int32_t& rows = rows_at_depth[guess.depth];
    drafting += draft_pass(rows + 1) - draft_pass(rows);
    ++rows;
    tokens += guess.worth;
    const double rate = tokens / (*model_.seconds((batch + count) / steps) + drafting);
    if (rate <= best_rate) continue;
    best_rate = rate;
    best_count = count;
  }
  for (const Guess& guess : std::span(guesses).first(best_count)) ++guess.bid->granted;
  return 1 - plain_rate / best_rate;
}

double DraftPacer::draft_seconds(double tokens) const {
  const double hoped = kHopedDraftCost * *model_.seconds(tokens);
  const double measured = draft_.seconds(tokens).value_or(hoped);
  return steps_drafted_ < kTrialSteps ? std::min(measured, hoped) : measured;
}

double DraftPacer::backlog_seconds(int32_t tokens) const {
  const double hoped = kHopedDraftCost * *model_.most_seconds(tokens + 1);
  const double most = draft_.most_seconds(tokens + 1).value_or(hoped);
  return std::max(std::min(hoped, most), draft_seconds(tokens + 1)) - draft_seconds(1);
}

double DraftPacer::acceptance(const Tally& own, bool greedy) const {
  return own.rate(tallies_[greedy].rate(kHopedAcceptance, kWeightOfHope), kWeightOfOthers);
}

// One that has outlasted the usual is likely to go on for as long again.
int32_t DraftPacer::expected_remainder(int32_t generated) const {
  return std::max(static_cast<int32_t>(usual_reply_) - generated, generated);
}

void DraftPacer::on_step(std::span<const protocol::PassTime> passes) {
  if (passes.empty()) return;
  model_.age();
  draft_.age();
  for (Tally& tally : tallies_) tally.fade(kFadeOfAllInAStep);
  model_.note(passes.front());
  for (const protocol::PassTime& pass : passes.subspan(1)) draft_.note(pass);
  if (passes.size() > 1 && steps_drafted_ < kTrialSteps) ++steps_drafted_;
}

void DraftPacer::on_row(Tally& own, bool greedy, int32_t right, int32_t guessed) {
  own.fade(kFadeOfOneInARow);
  for (Tally* tally : {&own, &tallies_[greedy]}) {
    tally->right += right;
    tally->tried += std::min(right + 1, guessed);
  }
}

void DraftPacer::on_reply_ended(int32_t generated) {
  usual_reply_ = std::lerp(usual_reply_, generated, kWeightOfLatestReply);
}

}  // namespace relight::core
