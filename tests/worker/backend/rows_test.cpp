// Loading, and the operations on whole rows: tables, norms, pooling and sampling.

#include <cmath>
#include <deque>
#include <limits>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

constexpr int kWidth = 168;
constexpr float kBan = -std::numeric_limits<float>::infinity();

TEST_P(Operations, ALaterBackEndFindsTheWeightsWithoutReadingThem) {
  const Table rows = random.table(2, kWidth);
  const TestMatrix matrix(random, 40, kWidth, dtype());
  LocalVault vault;
  std::vector<Table> results;
  std::vector<int> reads;
  for (int worker = 0; worker < 2; ++worker) {
    Rig rig(target(), {.vault = &vault});
    const Weight* weight = rig.load(matrix);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(40);
    rig.finish();
    EXPECT_GT(rig.progress().host_work, 0);
    reads.push_back(matrix.reads());
    results.push_back(rig.run(in, count_up(2), out, [&] {
      rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
    }));
  }
  EXPECT_GT(reads[0], 0);
  EXPECT_EQ(reads[1], reads[0]);
  EXPECT_EQ(results[1], results[0]);
}

TEST_P(Operations, WeightsPastTheBudgetAreRefusedUnread) {
  RigOptions options;
  options.config.memory_budget = 4096;
  Rig rig(target(), options);
  const TestMatrix matrix(random, 64, kWidth, dtype());
  EXPECT_TRUE(
      fails_with(rig->weights().load_matrix("large", matrix, WeightUse::kLinear), "memory"));
  EXPECT_EQ(matrix.reads(), 0);
}

TEST_P(Operations, TablesAreReadInEveryForm) {
  for (const Form& form : forms()) {
    if (form.is_reordered) continue;
    SCOPED_TRACE(form.name);
    Rig rig(target());
    const TestMatrix tokens(random, 70, kWidth, dtype(), form);
    const TestMatrix positions(random, 16, kWidth, dtype());
    const Weight* token_table = rig.load(tokens, WeightUse::kTable);
    const Weight* position_table = rig.load(positions, WeightUse::kTable);
    const Row second_type = random.row(kWidth);
    const Vector second = rig.load(second_type);
    const Input in = rig.input(random.table(70, kWidth));
    rig.finish();

    const std::vector<Token> picks = {69, 0, 33};
    const std::vector<int32_t> blocks = {0};
    const std::vector<SequenceSpan> sequences = {
        {.count = 3, .first_position = 5, .blocks = blocks, .second_segment = 7}};
    rig.step(in, {.tokens = picks, .sequences = sequences}, [&] {
      rig.ops().rows.embed(in.residual, in.activations, *token_table, 1.5F);
      rig.ops().rows.add_positions(in.residual, *position_table, second);
    });
    Table expected;
    for (int i = 0; i < 3; ++i) {
      expected.push_back(
          reference::add(positions.plain().weights[5 + i], tokens.plain().weights[picks[i]], 1.5));
    }
    expected[2] = reference::add(expected[2], second_type);
    EXPECT_TRUE(is_near(rig.read(in.residual, 3), expected, tolerance()));
    EXPECT_EQ(rig.read(in.activations, 3), Table(3, Row(kWidth)));
  }
}

TEST_P(Operations, RowsAreAddedMultipliedAndJoinedWithAScale) {
  const Table rows = random.table(5, kWidth);
  const reference::Normalization plain{.scale = random.row(kWidth), .epsilon = 1e-6F};
  Rig rig(target());
  const Norm norm = rig.load(plain);
  const Input in = rig.input(rows);
  const Activations other = rig.activations(kWidth);
  rig.finish();
  const Table actual = rig.run(in, count_up(5), in.residual, [&] {
    RowOperations& passes = rig.ops().rows;
    passes.norm_into(other, in.activations, norm);
    passes.multiply(other, in.activations);
    passes.add(in.residual, other, 0.5F);
    passes.add_norm(in.activations, in.residual, norm, {.sum_scale = 3});
  });
  const Table expected = map_rows(rows, [&](const Row& row) {
    Row out = reference::normalize(row, plain);
    for (int i = 0; i < kWidth; ++i) out[i] = (out[i] * row[i] / 2 + row[i]) * 3;
    return out;
  });
  EXPECT_TRUE(is_near(actual, expected, 4 * tolerance()));
}

TEST_P(Operations, RowsAreCopiedSideBySideAndOneByOne) {
  const Table rows = random.table(3, kWidth);
  Rig rig(target());
  const Input in = rig.input(rows);
  const Activations moved = rig.activations(kWidth);
  const Activations both = rig.activations(int64_t{2} * kWidth);
  rig.finish();
  const Table actual = rig.run(in, count_up(3), both, [&] {
    RowOperations& passes = rig.ops().rows;
    for (int32_t row = 0; row < 3; ++row) passes.copy_row(moved, row, in.activations, 2 - row);
    passes.copy_into(both, kWidth, moved);
    passes.copy_into(both, 0, in.activations);
  });
  Table expected = rows;
  for (int row = 0; row < 3; ++row) {
    expected[row].insert(expected[row].end(), rows[2 - row].begin(), rows[2 - row].end());
  }
  EXPECT_TRUE(is_near(actual, expected, tolerance()));
}

TEST_P(Operations, NormsMatchTheReference) {
  const Table rows = random.table(40, kWidth, 3);
  for (const bool like_bert : {false, true}) {
    SCOPED_TRACE(like_bert);
    const reference::Normalization plain{.scale = random.row(kWidth),
                                         .bias = like_bert ? random.row(kWidth) : Row(),
                                         .epsilon = 0.5F,
                                         .subtract_mean = like_bert};
    const auto normalize = [&](const Row& row) { return reference::normalize(row, plain); };
    Rig rig(target());
    const Norm norm = rig.load(plain);
    const Input in = rig.input(rows);
    rig.finish();
    const Table once = map_rows(rows, normalize);
    EXPECT_TRUE(is_near(rig.run(in, count_up(40), in.activations,
                                [&] { rig.ops().rows.norm(in.activations, norm); }),
                        once, tolerance()));

    const Table actual = rig.run(in, count_up(40), in.activations, [&] {
      rig.ops().rows.add_norm(in.activations, in.residual, norm, {.normalize_residual = like_bert});
      rig.ops().rows.add_norm(in.activations, in.residual, norm, {.branch_scale = 0.25F});
    });
    Table stream = like_bert ? once : rows;
    for (size_t i = 0; i < stream.size(); ++i) stream[i] = reference::add(stream[i], once[i], 0.25);
    EXPECT_TRUE(is_near(actual, map_rows(stream, normalize), 2 * tolerance()));
  }
}

TEST_P(Operations, PoolingTakesTheFirstTheLastTheMeanOrAll) {
  const Table rows = random.table(7, kWidth);
  Rig rig(target());
  const Input in = rig.input(rows);
  rig.finish();
  const std::vector<int32_t> blocks = {0, 1};
  const std::vector<SequenceSpan> sequences = {
      {.slot = 0, .first_row = 0, .count = 4, .blocks = std::span(blocks).first(1)},
      {.slot = 1, .first_row = 4, .count = 3, .blocks = std::span(blocks).last(1), .pooled = true}};
  const auto pooled = [&](Pooling pooling) {
    return rig
        .step(in, {.tokens = count_up(7), .sequences = sequences},
              [&] { rig.ops().outputs.pool(in.activations, pooling); })
        .embeddings;
  };
  Row mean(kWidth);
  for (int row = 4; row < 7; ++row) mean = reference::add(mean, rows[row], 1.0 / 3);
  EXPECT_EQ(pooled(Pooling::kFirst), Table{rows[4]});
  EXPECT_EQ(pooled(Pooling::kLast), Table{rows[6]});
  EXPECT_TRUE(is_near(pooled(Pooling::kMean), {mean}, tolerance()));
  Row all;
  for (int row = 4; row < 7; ++row) all.insert(all.end(), rows[row].begin(), rows[row].end());
  EXPECT_EQ(pooled(Pooling::kAll), Table{all});
}

// A head whose logits are exact at any precision: row i of the input picks column i of the matrix.
class TestHead {
 public:
  static constexpr int kVocabulary = 1000;
  static constexpr int kPicks = 32;

  TestHead(const Target& target, LogprobsMode mode, const Table& columns)
      : mode_(mode), columns_(columns), rig_(target, options(mode)) {
    Table weights(columns[0].size(), Row(kPicks));
    Table picks(kPicks + 1, Row(kPicks));
    for (int i = 0; i < kPicks; ++i) {
      picks[i][i] = 1;
      for (size_t token = 0; token < weights.size(); ++token) weights[token][i] = columns[i][token];
    }
    picks[kPicks][0] = std::nanf("");
    head.weight = rig_.load(TestMatrix(weights, target.dtype), WeightUse::kTable);
    in_ = rig_.input(picks);
    rig_.finish();
  }

  // Draw i is for row i, which holds `picks[i]`.
  std::vector<Drawn> sample(std::vector<Draw> draws, const std::vector<Token>& picks) {
    for (int32_t i = 0; i < draws.size(); ++i) draws[i].row = draws[i].slot = i;
    const std::vector<SequenceSpan> sequences = single_rows(std::ssize(picks));
    return rig_
        .step(in_, {.tokens = picks, .sequences = sequences, .draws = draws},
              [&] { rig_.ops().outputs.sample(in_.activations, head); })
        .drawn;
  }

  void expect_the_reference(const std::vector<Draw>& draws) {
    std::vector<Token> picks = count_up(std::ssize(draws));
    for (Token& pick : picks) pick %= kPicks;
    const std::vector<Drawn> drawn = sample(draws, picks);
    ASSERT_EQ(drawn.size(), draws.size());
    for (size_t i = 0; i < draws.size(); ++i) {
      SCOPED_TRACE(i);
      Row logits = columns_[picks[i]];
      for (float& logit : logits) {
        logit *= head.scale;
        if (head.softcap != 0) logit = head.softcap * std::tanh(logit / head.softcap);
      }
      EXPECT_TRUE(drawn[i].finite);
      expect_same(drawn[i].scored, reference::draw(logits, draws[i], mode_));
    }
  }

  Head head;

 private:
  static RigOptions options(LogprobsMode mode) {
    RigOptions options;
    options.config.vocabulary = kVocabulary;
    options.config.logprobs_mode = mode;
    options.config.max_rows = options.config.max_sequences = 80;
    return options;
  }

  static void expect_same(const ScoredToken& actual, const ScoredToken& expected) {
    EXPECT_EQ(actual.token, expected.token);
    EXPECT_EQ(actual.rank, expected.rank);
    EXPECT_NEAR(actual.logprob, expected.logprob, 1e-4);
    ASSERT_EQ(actual.top.size(), expected.top.size());
    for (size_t i = 0; i < expected.top.size(); ++i) {
      EXPECT_EQ(actual.top[i].token, expected.top[i].token);
      if (expected.top[i].logprob == kBan) {
        EXPECT_EQ(actual.top[i].logprob, kBan);
      } else {
        EXPECT_NEAR(actual.top[i].logprob, expected.top[i].logprob, 1e-4);
      }
    }
  }

  LogprobsMode mode_;
  Table columns_;
  Rig rig_;
  Input in_;
};

// Draws with a random mix of every option, and the memory that they borrow.
class RandomDraws {
 public:
  RandomDraws(Random& random, int count) : random_(random) {
    for (int i = 0; i < count; ++i) {
      draws.push_back({.params = &params(),
                       .logprobs = sometimes() ? kNoLogprobs : random.below(21),
                       .uniform = random.between(0, 1),
                       .grammar_mask = mask(),
                       .allowed_mask = mask(),
                       .edits = edits()});
      if (i % 8 == 0) {
        draws.back() = {.params = &params(), .scored_token = i * 7, .logprobs = i % 5};
      }
    }
  }

  std::vector<Draw> draws;

 private:
  bool sometimes() { return random_.below(3) == 0; }

  const SamplingParams& params() {
    return params_.emplace_back(
        SamplingParams{.temperature = sometimes() ? 0 : random_.between(0.2F, 2),
                       .top_p = sometimes() ? 1 : random_.between(0.05F, 1),
                       .top_k = sometimes() ? 1 << random_.below(11) : 0,
                       .min_p = sometimes() ? random_.between(0, 0.3F) : 0,
                       .presence_penalty = random_.between(-1, 2),
                       .frequency_penalty = random_.between(-0.5F, 1),
                       .repetition_penalty = random_.between(0.8F, 2)});
  }

  // It may be shorter than the vocabulary.
  std::span<const uint32_t> mask() {
    TokenMask& words = masks_.emplace_back(sometimes() ? 20 + random_.below(13) : 0);
    for (uint32_t& word : words) word = sometimes() ? ~0U : random_.below(1 << 30) * 5U;
    return words;
  }

  std::span<const LogitEdit> edits() {
    std::vector<LogitEdit>& list = edits_.emplace_back();
    for (Token token = sometimes() ? 1000 : 0; token < 1000; token += 1 + random_.below(20)) {
      list.push_back({.token = token,
                      .bias = sometimes() ? kBan : random_.between(-2, 2),
                      .output_count = random_.below(3),
                      .repeated = sometimes()});
    }
    return list;
  }

  Random& random_;
  std::deque<SamplingParams> params_;
  std::deque<TokenMask> masks_;
  std::deque<std::vector<LogitEdit>> edits_;
};

TEST_P(Operations, SamplingMatchesTheReferenceInEveryMode) {
  const Table columns = random.table(TestHead::kPicks, TestHead::kVocabulary, 3);
  for (const LogprobsMode mode :
       {LogprobsMode::kRawLogprobs, LogprobsMode::kRawLogits, LogprobsMode::kProcessedLogprobs,
        LogprobsMode::kProcessedLogits}) {
    SCOPED_TRACE(static_cast<int>(mode));
    TestHead(target(), mode, columns).expect_the_reference(RandomDraws(random, 70).draws);
  }
}

TEST_P(Operations, AShortHeadDrawsOnlyTheTokensThatItHas) {
  Table columns = random.table(TestHead::kPicks, 200, 3);
  for (Row& column : columns) {
    for (float& logit : column) logit = -std::fabs(logit);
  }
  const SamplingParams greedy{.temperature = 0};
  const SamplingParams plain;
  TestHead(target(), LogprobsMode::kRawLogprobs, columns)
      .expect_the_reference(
          {{.params = &greedy, .logprobs = 2}, {.params = &plain, .uniform = 1 - 0x1p-10F}});
}

TEST_P(Operations, SamplingHandlesItsEdges) {
  TestHead head(target(), LogprobsMode::kRawLogprobs,
                random.table(TestHead::kPicks, TestHead::kVocabulary, 3));
  head.head.scale = 0.5F;
  head.head.softcap = 4;
  const SamplingParams greedy{.temperature = 0};
  const SamplingParams plain;
  const TokenMask two_tokens = {0b110};
  const std::vector<LogitEdit> ban_both = {{.token = 1, .bias = kBan}, {.token = 2, .bias = kBan}};
  head.expect_the_reference(
      {{.params = &greedy, .logprobs = 5},
       {.params = &plain, .uniform = 0, .grammar_mask = two_tokens},
       {.params = &plain, .uniform = 1 - 0x1p-24F, .grammar_mask = two_tokens},
       {.params = &greedy, .logprobs = 4, .grammar_mask = two_tokens, .edits = ban_both}});

  const std::vector<Drawn> drawn =
      head.sample({{.params = &plain}, {.params = &plain}}, {TestHead::kPicks, 0});
  EXPECT_FALSE(drawn[0].finite);
  EXPECT_TRUE(drawn[1].finite);
}

}  // namespace
}  // namespace relight::backend::test
