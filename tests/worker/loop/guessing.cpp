#include "tests/worker/loop/guessing.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "common/base/json.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/results.h"
#include "worker/loop/steps/drafting.h"
#include "worker/loop/steps/step.h"

namespace relight::worker {
namespace {

constexpr int32_t kFixtureVocabulary = 384;
constexpr int32_t kContext = 64;
constexpr int32_t kMostGuesses = 3;

std::vector<Token> tokens_in(const json::value& array) {
  std::vector<Token> tokens;
  for (const json::value& item : array.as_array()) tokens.push_back(item.to_number<Token>());
  return tokens;
}

TokenMask only(Token token) {
  TokenMask mask(kFixtureVocabulary / 32);
  mask[token / 32] = 1U << (token % 32);
  return mask;
}

// Plays the front for one sequence. Masks force each sample, so every rank knows the outcome.
class Leader {
 public:
  Leader(const CacheShape& shape, const std::vector<Token>& text, protocol::Slot slot,
         int32_t prompt_length, int32_t& blocks)
      : text_(text), slot_(slot), told_(prompt_length), length_(prompt_length) {
    const auto take = [&](int32_t count) {
      std::vector<int32_t> taken(count);
      std::iota(taken.begin(), taken.end(), std::exchange(blocks, blocks + count));
      return taken;
    };
    table_ = take(kContext / 16 * shape.columns());
    for (std::vector<int32_t>& state : states_) state = take(shape.state_blocks);
    unwanted_ = take(shape.state_blocks);
  }

  int32_t length() const { return length_; }
  protocol::SequenceRecord record() const {
    return {.slot = slot_,
            .tokens = {text_.begin(), text_.begin() + length_},
            .prompt_length = length_,
            .sampling = {.temperature = 0}};
  }

  protocol::Row part_of_prompt(int32_t count) { return row_to(count, count); }

  // Of so many guesses, the first `right` are.
  protocol::Row with_guesses(int32_t guesses, int32_t right, int32_t proposals, bool for_head) {
    protocol::Row row = row_to(length_ + guesses, length_ + right);
    row.produces_output = true;
    row.grammar_mask = only(text_[length_]);
    for (int32_t i = 0; i < guesses; ++i) {
      row.draft.push_back(i < right ? text_[length_ + i] : 0);
      row.masks_after_guesses.push_back(only(text_[length_ + i + 1]));
    }
    row.drafting.proposals = proposals;
    if (!for_head) row.drafting = {drafted_, length_ + guesses + 1 - drafted_, proposals};
    drafted_ = length_ += right + 1;
    return row;
  }

 private:
  protocol::Row row_to(int32_t end, int32_t kept) {
    protocol::Row row{.slot = slot_,
                      .first = computed_,
                      .count = end - computed_,
                      .new_blocks = std::exchange(table_, {}),
                      .new_tokens = {text_.begin() + told_, text_.begin() + length_}};
    if (!states_[0].empty()) {
      if (computed_ > 0) row.state = states_[0];
      row.saves.push_back({kept, states_[1]});
      if (kept < end) row.saves.push_back({end, unwanted_});
      std::swap(states_[0], states_[1]);
    }
    told_ = length_;
    computed_ = kept;
    return row;
  }

  const std::vector<Token>& text_;
  protocol::Slot slot_;
  int32_t told_;
  int32_t length_;
  int32_t computed_ = 0;
  int32_t drafted_ = 0;
  std::vector<int32_t> table_;
  std::array<std::vector<int32_t>, 2> states_;
  std::vector<int32_t> unwanted_;  // For the state after a wrong guess.
};

// The number of answers that were alike, and of all.
std::vector<float> lead(models::TestRank& rank, const models::Deployment& deployment,
                        const json::object& expected) {
  const protocol::DraftConfig config{.method = deployment.draft};
  const std::vector<Token> text = tokens_in(expected.at("prompt"));
  const CacheShape& shape = rank.backend().caches().shape();
  int32_t blocks = 0;
  std::array leaders = {Leader(shape, text, 0, 19, blocks), Leader(shape, text, 1, 7, blocks)};
  SlotTable slots({.vocabulary = kFixtureVocabulary,
                   .max_model_len = kContext,
                   .slots = 2,
                   .step_tokens = kContext,
                   .block_size = 16,
                   .blocks = rank.blocks().count(),
                   .draft_method = config.method},
                  shape);

  const auto run = [&](protocol::StepPlan plan) {
    plan.feeds_head = is_head(config.method);
    must(slots.apply(plan));
    const Step step(plan, slots, {});
    backend::StepRunner& steps = rank.backend().steps();
    must(steps.prepare(step.batch()));
    steps.run([&] { rank.model().forward(); });
    protocol::StepResult result = step.finish(must(steps.collect()));
    if (rank.model().drafter() == nullptr) return result;
    result.passes.resize(1);
    Drafting drafting({.config = config,
                       .network = *rank.model().drafter(),
                       .steps = steps,
                       .operations = rank.backend().operations(),
                       .grid = {rank.rank(), deployment.tensor_ranks, deployment.stages},
                       .peers = rank.communicator()});
    drafting.begin(plan, slots, result);
    must(drafting.run(plan, result));
    return result;
  };

  run({.records = {leaders[0].record(), leaders[1].record()},
       .rows = {leaders[0].part_of_prompt(11), leaders[1].part_of_prompt(2)}});
  std::vector<float> counts(2);
  for (int32_t turn = 0; leaders[0].length() + 2 * kMostGuesses + 1 < kContext; ++turn) {
    protocol::StepPlan plan;
    for (int32_t i = 0; i < 2; ++i) {
      const int32_t guesses = (turn + 2 * i * turn) % (kMostGuesses + 1);
      const int32_t proposals = (turn + i) % 3 == 0 ? 1 : kMostGuesses;
      plan.rows.push_back(leaders[i].with_guesses(guesses, (turn / 2 + i) % (guesses + 1),
                                                  proposals, is_head(config.method)));
    }
    const protocol::StepResult result = run(plan);
    for (int32_t i = 0; i < 2; ++i) {
      std::vector<Token> wanted = tokens_in(expected.at("guesses").at(leaders[i].length()));
      wanted.resize(plan.rows[i].drafting.proposals);
      counts[0] += result.rows[i].proposals == wanted ? 1 : 0;
      counts[1] += 1;
    }
  }
  return counts;
}

}  // namespace

const std::vector<DraftFixture>& draft_fixtures() {
  using enum DraftMethod;
  static const std::vector<DraftFixture> all = {{"draft-gemma3", kModel, "qwen3_5"},
                                                {"mtp-qwen3_5", kMtp},
                                                {"mtp-qwen3_5-moe", kMtp},
                                                {"mtp-deepseek-v3", kMtp},
                                                {"mtp-glm4-moe", kMtp},
                                                {"mtp-glm4-moe-lite", kMtp},
                                                {"mtp-nemotron3", kMtp},
                                                {"eagle3", kEagle3, "llama-deep"},
                                                {"eagle3-speculators", kEagle3, "qwen3_5-moe"},
                                                {"eagle3-granite", kEagle3, "granite"}};
  return all;
}

double share_guessed_alike(const DraftFixture& draft, models::Deployment deployment) {
  const json::object expected = must(read_json_object(fixture(draft.name) / "expected.json"));
  deployment.folder = fixture(draft.model.empty() ? draft.name : draft.model);
  deployment.draft = draft.method;
  deployment.draft_folder = fixture(draft.name);
  const std::vector<float> counts = models::on_every_rank(
      deployment, [&](models::TestRank& rank) { return lead(rank, deployment, expected); });
  return counts[0] / counts[1];
}

}  // namespace relight::worker
