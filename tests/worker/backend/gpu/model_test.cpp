// Whole models, against the logprobs that transformers gave for the fixtures.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/checkpoint_copy.h"
#include "tests/worker/backend/gpu/cards.h"
#include "tests/worker/loop/guessing.h"
#include "tests/worker/models/ranks.h"
#include "tests/worker/models/sight.h"

namespace relight::models {
namespace {

using backend::Drawn;

// Mean errors in nats, in float16.
constexpr double kError = 0.02;
constexpr double kQuantizedError = 0.05;
// The references round no input to FP8. When transformers does, it moves ct-fp8-channel by 0.30.
constexpr double kRoundedError = 0.45;
constexpr int32_t kLength = 36;
// Float16 breaks a near tie the other way now and then. A wrong draft gets next to none right.
constexpr double kLeastGuessedAlike = 0.8;

template <typename T>
std::vector<T> expected(std::string_view name, std::string_view key, size_t count) {
  const json::object all = must(read_json_object(fixture(name) / "expected.json"));
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = all.at(key).at(i).to_number<T>();
  return values;
}

std::vector<Token> prompt() { return expected<Token>("tiny-llama", "prompt", kLength); }

double error(const std::vector<float>& actual, std::string_view name) {
  const std::vector<float> wanted = expected<float>(name, "logprobs", kLength - 1);
  double sum = 0;
  for (size_t i = 0; i < wanted.size(); ++i) sum += std::fabs(actual.at(i) - wanted[i]);
  return sum / wanted.size();
}

Deployment on_gpu(std::string_view name, int32_t tensor_ranks = 1, int32_t stages = 1) {
  return {.folder = fixture(name),
          .tensor_ranks = tensor_ranks,
          .stages = stages,
          .dtype = DType::kF16,
          .open_device = backend::test::open_gpu};
}

// Starts a step over positions [first, first + tokens.size()) of slot 0.
void launch(TestRank& rank, int32_t first, std::span<const Token> tokens,
            std::span<const backend::Draw> draws, int32_t adapter = 0, bool allow_graphs = true) {
  backend::SequenceSpan span{
      .count = static_cast<int32_t>(tokens.size()), .first_position = first, .adapter = adapter};
  rank.blocks().assign(span);
  must(rank.backend().steps().prepare({tokens, {&span, 1}, draws, allow_graphs}));
  rank.backend().steps().run([&] { rank.model().forward(); });
}

// A prefill, and then steps of three rows: one eager, one captured and one replayed.
std::vector<float> score_in_steps(TestRank& rank, int32_t adapter = 0) {
  const std::vector<Token> tokens = prompt();
  std::vector<float> logprobs;
  for (int32_t first = 0, count = kLength - 10; first + 1 < kLength; first += count, count = 3) {
    std::vector<backend::Draw> draws(count);
    for (int32_t i = 0; i < count; ++i) {
      draws[i] = {.row = i, .scored_token = tokens[first + i + 1], .logprobs = 0};
    }
    launch(rank, first, std::span(tokens).subspan(first, count), draws, adapter);
    for (const Drawn& drawn : must(rank.backend().steps().collect()).drawn) {
      logprobs.push_back(drawn.scored.logprob);
    }
  }
  return logprobs;
}

double error_of(const Deployment& deployment) {
  return error(on_every_rank(deployment, [](TestRank& rank) { return score_in_steps(rank); }),
               deployment.folder.filename().string());
}

TEST(GpuModel, TowersMatchTransformers) {
  for (const char* name : kSeeingFixtures) EXPECT_LT(seeing_error(on_gpu(name)), 0.05) << name;
}

TEST(GpuModel, EveryArchitectureMatchesTransformers) {
  const backend::test::Variable unrounded("RELIGHT_CUDA_PLAIN", "fp8");
  for (const std::string& name : family_fixtures()) {
    EXPECT_LT(error_of(on_gpu(name)), kError) << name;
  }
}

TEST(GpuModel, NoFamilysBitsDependOnItsStepsOrItsNeighbours) {
  if (!backend::test::gpu_is_invariant()) GTEST_SKIP();
  for (const std::string& name : family_fixtures()) {
    LocalVault vault;
    TestRank rank(on_gpu(name), 0, vault);
    must(rank.load());
    EXPECT_EQ(score_in_steps(rank), rank.score(prompt(), {0, 0}).back()) << name;
  }
}

TEST(GpuModel, EmbeddersClassifiersAndRerankersMatchTheirMakers) {
  for (const char* name : kPoolingFixtures) EXPECT_LT(pooling_error(on_gpu(name)), 0.02) << name;
}

TEST(GpuModel, EveryDraftGuessesAsItsReferenceDoes) {
  for (const worker::DraftFixture& draft : worker::draft_fixtures()) {
    EXPECT_GE(share_guessed_alike(draft, on_gpu(draft.name)), kLeastGuessedAlike) << draft.name;
  }
}

TEST(GpuModel, RoundingInputsToFp8CostsWhatItDoesInTransformers) {
  for (const char* name : {"fp8-block", "ct-fp8-channel", "deepseek-v3-fp8"}) {
    EXPECT_LT(error_of(on_gpu(name)), kRoundedError) << name;
  }
}

TEST(GpuModel, QuantizedCheckpointsMatchTheirMakers) {
  const backend::test::Variable unrounded("RELIGHT_CUDA_PLAIN", "fp8");
  for (const char* name :
       {"fp8-block", "ct-fp8-channel", "ct-w8a8", "ct-w4a16-reordered-experts",
        "gptq-4bit-reordered", "awq", "ct-mxfp4", "modelopt-mixed-experts", "qwen3_5-w4a16"}) {
    EXPECT_LT(error_of(on_gpu(name)), kQuantizedError) << name;
  }
}

TEST(GpuModel, AnAdapterLoadedAfterGraphsWereCapturedMatchesPeft) {
  LocalVault vault;
  TestRank rank(on_gpu("tiny-llama"), 0, vault);
  must(rank.load());
  must(rank.model().load_adapter(1, fixture("tiny-lora-a"), TestRank::kMaxLoraRank));
  EXPECT_LT(error(score_in_steps(rank, 1), "tiny-lora-a"), kError);
  must(rank.model().load_adapter(2, fixture("tiny-lora-b"), TestRank::kMaxLoraRank));
  EXPECT_LT(error(score_in_steps(rank, 2), "tiny-lora-b"), kError);

  const auto mixed = rank.score(prompt(), {2, 0, 1});
  EXPECT_LT(error(mixed[0], "tiny-lora-b"), kError);
  EXPECT_LT(error(mixed[1], "tiny-llama"), kError);
  EXPECT_LT(error(mixed[2], "tiny-lora-a"), kError);
}

TEST(GpuModel, AnAdapterOfADeltaNetMatchesPeft) {
  LocalVault vault;
  TestRank rank(on_gpu("qwen3-next"), 0, vault);
  must(rank.load());
  must(rank.model().load_adapter(1, fixture("qwen3-next-lora"), TestRank::kMaxLoraRank));
  const auto mixed = rank.score(prompt(), {1, 0});
  EXPECT_LT(error(mixed[0], "qwen3-next-lora"), kError);
  EXPECT_LT(error(mixed[1], "qwen3-next"), kError);
}

TEST(GpuModel, AdaptersOfTablesAndSavedModulesMatchPeftAndGiveTheirMemoryBack) {
  for (const auto& [base, first, second] :
       {std::array{"qwen2", "lora-tables", "lora-saved-modules"},
        std::array{"qwen3", "lora-tokens", "lora-saved-tied"}}) {
    LocalVault vault;
    TestRank rank(on_gpu(base), 0, vault);
    must(rank.load());
    const int64_t bytes = rank.backend().usage().weight_bytes;
    must(rank.model().load_adapter(1, fixture(first), TestRank::kMaxLoraRank));
    must(rank.model().load_adapter(2, fixture(second), TestRank::kMaxLoraRank));
    const auto mixed = rank.score(prompt(), {2, 0, 1});
    EXPECT_LT(error(mixed[0], second), kError) << second;
    EXPECT_LT(error(mixed[1], base), kError) << base;
    EXPECT_LT(error(mixed[2], first), kError) << first;
    must(rank.model().keep_adapters(std::array{2}));
    EXPECT_LT(error(score_in_steps(rank, 2), second), kError) << second;
    must(rank.model().keep_adapters({}));
    EXPECT_EQ(rank.backend().usage().weight_bytes, bytes);
  }
}

void expect_overlapped_graphs_to_sample_alike(const char* name) {
  constexpr int32_t kSteps = 8;
  LocalVault vault;
  TestRank rank(on_gpu(name), 0, vault);
  must(rank.load());
  const SamplingParams params;
  const auto start = [&](int32_t position, Token token, bool allow_graphs) {
    const backend::Draw draw{
        .params = &params, .logprobs = 0, .uniform = (position + 0.5F) / kSteps};
    launch(rank, position, {&token, 1}, {&draw, 1}, 0, allow_graphs);
  };
  const auto finish = [&] { return must(rank.backend().steps().collect()).drawn.at(0).scored; };

  std::vector<ScoredToken> eager;
  for (int32_t position = 0; position < kSteps; ++position) {
    start(position, position == 0 ? 1 : eager.back().token, false);
    eager.push_back(finish());
  }
  start(0, 1, true);
  for (int32_t position = 1; position <= kSteps; ++position) {
    if (position < kSteps) start(position, kNoToken, true);
    EXPECT_EQ(finish(), eager[position - 1]) << name << " at " << position;
  }
}

TEST(GpuModel, OverlappedGraphsSampleWhatEagerStepsDo) {
  expect_overlapped_graphs_to_sample_alike("tiny-llama");
  expect_overlapped_graphs_to_sample_alike("tiny-hybrid");
}

TEST(Ranks, AHeadGuessesAsItsReferenceDoes) {
  if (backend::test::count_gpus() == 1) GTEST_SKIP() << "There is only one card.";
  const worker::DraftFixture draft{"eagle3", DraftMethod::kEagle3, "llama-deep"};
  EXPECT_GE(share_guessed_alike(draft, on_gpu(draft.name, 2, 1)), kLeastGuessedAlike);
  EXPECT_GE(share_guessed_alike(draft, on_gpu(draft.name, 1, 2)), kLeastGuessedAlike);
}

TEST(Ranks, MatchTransformersInEveryLayoutThatTheCardsAllow) {
  const int32_t cards = backend::test::count_gpus();
  if (cards == 1) GTEST_SKIP() << "There is only one card.";
  for (const auto& [tensor_ranks, stages] : {std::pair(2, 1), {1, 2}, {2, 2}, {4, 1}}) {
    if (tensor_ranks * stages > cards) continue;
    for (const char* name : {"tiny-llama", "qwen2-moe", "minimax-m2", "nemotron-h"}) {
      EXPECT_LT(error_of(on_gpu(name, tensor_ranks, stages)), kError)
          << name << " on " << tensor_ranks << " ranks in " << stages << " stages";
    }
  }
}

}  // namespace
}  // namespace relight::models
