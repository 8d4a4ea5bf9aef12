// The CPU's targets for the tests of operations, and the tests of what only this back end has.

#include <unistd.h>

#include <barrier>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"
#include "worker/backend/cpu/cpu_device.h"
#include "worker/backend/cpu/operations/attention/attention_plan.h"
#include "worker/backend/cpu/operations/output_rows.h"
#include "worker/backend/cpu/paths.h"
#include "worker/backend/cpu/thread_pool.h"

namespace relight::backend::test {

std::vector<Target> targets() {
  std::vector<Target> all;
  for (const cpu::Path& path : cpu::runnable_paths()) {
    const auto open = [name = std::string(path.name)](int threads) {
      ::setenv("RELIGHT_CPU_ISA", name.c_str(), 1);
      return must(open_cpu_device({.cpus = std::vector(threads, -1)}));
    };
    for (const auto& [dtype, name, tolerance] :
         {std::tuple(DType::kBF16, "bf16", 1.5e-2), std::tuple(DType::kF16, "f16", 2e-3),
          std::tuple(DType::kF32, "f32", 1e-5)}) {
      all.push_back({.name = fmt::format("{}_{}", path.name, name),
                     .open = open,
                     .dtype = dtype,
                     .tolerance = tolerance,
                     .integer_tolerance = 2.5e-2,
                     .is_invariant = true});
    }
  }
  return all;
}

namespace {

TEST(CpuPaths, AnUnknownOneIsRefusedWithTheChoices) {
  ::setenv("RELIGHT_CPU_ISA", "mmx", 1);
  EXPECT_TRUE(fails_with(cpu_path_name(), "portable"));
  ::setenv("RELIGHT_CPU_ISA", "portable", 1);
  EXPECT_EQ(must(cpu_path_name()), "portable");
  ::unsetenv("RELIGHT_CPU_ISA");
  EXPECT_EQ(must(cpu_path_name()), cpu::runnable_paths().front().title);
}

TEST(ThreadPool, RunsEveryItemOnceWithAnyNumberOfThreads) {
  for (const int threads : {1, 2, 5, 64}) {
    cpu::ThreadPool pool(std::vector(threads, -1));
    Progress progress{};
    for (int items = 0; items < 200; items += 7) {
      std::vector<int> runs(items);
      pool.for_each(items, progress, [&](int64_t item, int thread) {
        runs[item] += thread >= 0 && thread < threads ? 1 : 2;
      });
      ASSERT_EQ(runs, std::vector(items, 1)) << threads << " threads";
      // Long enough for the helpers to fall asleep.
      if (items == 70) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    EXPECT_GT(progress.host_work, 0);
  }
}

TEST(ThreadPool, OthersTakeTheItemsOfAThreadThatIsHeldUp) {
  cpu::ThreadPool pool(std::vector(2, -1));
  Progress progress{};
  std::atomic<int> done = 0;
  pool.for_each(10, progress, [&](int64_t item, int /*thread*/) {
    while (item == 0 && done < 9) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 10);
}

// The bounds that docs/cpu.md gives for the fixed point that stands in for 16-bit floats.
TEST(FixedPoint, DoesNotOverflowAndRoundsLikeA16BitFloat) {
  constexpr int kInputs = 1024;
  Random random(1);
  Table rows = random.table(6, kInputs);
  rows[0] = Row(kInputs, 1.984375F);  // Against itself, this makes the largest sums.
  rows[1][7] = 512;
  for (float& value : rows[2]) value = std::fabs(value);
  Table weights = random.table(32, kInputs, 0.05F);
  std::ranges::copy(rows, weights.begin());
  const Table expected =
      map_rows(rows, [&](const Row& row) { return reference::multiply({weights}, row); });
  const auto norm = [](const Row& row) { return std::sqrt(reference::multiply({{row}}, row)[0]); };
  for (const Target& target : targets()) {
    SCOPED_TRACE(target.name);
    Rig rig(target);
    const Weight* weight = rig.load(TestMatrix(weights, target.dtype));
    const Input in = rig.input(rows);
    const Activations out = rig.activations(32);
    rig.finish();
    const Table actual = rig.run(in, count_up(6), out, [&] {
      rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
    });
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = 0; i < weights.size(); ++i) {
        // F16's rounding, but BF16's where one weight is 512 times the rest of its row.
        const double rounding = i == 1 ? 0x1p-8 : 0x1p-11;
        const double typical = norm(rows[row]) * norm(weights[i]) / std::sqrt(kInputs);
        const double size = std::max<double>(std::fabs(expected[row][i]), typical);
        EXPECT_NEAR(actual[row][i], expected[row][i], rounding * size) << row << ", " << i;
      }
    }
  }
}

// In a tall tile an input is added to the weight two places on, and both may be at their limits.
TEST(FixedPoint, GivesARowOfOutliersTheSameBitsAloneAsInATallTile) {
  constexpr int kRows = 32;
  constexpr float kSizes[] = {128, 170, 212, 254};
  Random random(2);
  Table rows = random.table(kRows, 256);
  for (int i = 0; i < kRows; ++i) rows[i][i % 4] = (i % 8 < 4 ? 8.0F : -8.0F) * kSizes[i / 8];
  for (const Target& target : targets()) {
    SCOPED_TRACE(target.name);
    Rig rig(target);
    const Weight* weight = rig.load(TestMatrix(rows, target.dtype));
    const Input together = rig.input(rows);
    std::vector<Input> alone;
    for (const Row& row : rows) alone.push_back(rig.input({row}));
    const Activations out = rig.activations(kRows);
    rig.finish();
    const auto multiply = [&](const Input& in, int count) {
      return rig.run(in, count_up(count), out, [&] {
        rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
      });
    };
    const Table expected = multiply(together, kRows);
    for (int i = 0; i < kRows; ++i) EXPECT_EQ(multiply(alone[i], 1)[0], expected[i]) << i;
  }
}

TEST_P(Operations, RowsThatAreSlicedToFitTheCacheGetTheSameBitsAsAlone) {
  if (dtype() == DType::kF16) GTEST_SKIP();
  constexpr int kRows = 140;
  constexpr int kOutputs = 72;
  const int columns = std::max(::sysconf(_SC_LEVEL2_CACHE_SIZE), kMiB / 2) / 250 + 8;
  const Table rows = random.table(kRows, columns);
  RigOptions options{.threads = 1};
  options.config.max_rows = options.config.max_sequences = kRows;
  for (const Form& form : dtype() == DType::kF32 ? std::vector<Form>(1) : forms()) {
    SCOPED_TRACE(form.name);
    Rig rig(target(), options);
    const TestMatrix matrix(random, 2 * kOutputs, columns, dtype(), form);
    const Weight* weight = rig.load(matrix, WeightUse::kGated);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(kOutputs);
    rig.finish();
    const auto run = [&](int first_row, int count) {
      return rig.run(in, count_up(count, first_row), out, [&] {
        rig.ops().products.gated_linear(out, in.activations, *weight, Activation::kSilu);
      });
    };
    const Table all = run(0, kRows);
    for (const int row : {0, 65, kRows - 1}) EXPECT_TRUE(run(row, 1).front() == all[row]) << row;
  }
}

TEST(AttentionPlan, ReadsASharedTileOnceUnlessTheLayerHasAWindow) {
  // A line is a tile, and its second column is a window's.
  const std::vector<std::vector<int32_t>> tables = {
      {1, 20, 2, 21, 3, 22}, {7, 23, 8, 24}, {1, 25, 4, 26, 5, 27}, {1, 28, 2, 29, 6, 30}};
  std::vector<SequenceSpan> sequences;
  sequences.reserve(std::size(tables));
  for (int32_t i = 0; i < std::ssize(tables); ++i) {
    sequences.push_back(
        {.first_row = i, .count = 1, .first_position = i == 1 ? 300 : 600, .blocks = tables[i]});
  }
  cpu::AttentionPlan plan;
  plan.find_shared_tiles(sequences, {.groups = {{}, {.window = 1000}}}, cpu::kKeyTile);
  const auto queries_of_visits = [&](int32_t window) {
    plan.make({.heads = 4, .kv_heads = 2, .window = window}, /*shares_tiles=*/true);
    std::vector<int32_t> counts;
    for (const auto& visit : plan.visits()) counts.push_back(visit.count);
    return counts;
  };
  EXPECT_EQ(queries_of_visits(0), (std::vector{6, 4, 2, 2, 2, 2, 2, 2}));
  EXPECT_EQ(queries_of_visits(1000), std::vector(11, 2));
}

// The bound that docs/cpu.md gives, with or without crossing. It holds for rows of any size.
// Two outliers that meet come nearest, at 1.4e-5: in a plain sum, they swallow the later terms.
TEST(Float32, ProductsRoundWithinTheirStatedBound) {
  constexpr int kInputs = 1500;
  Random random(3);
  Table rows = random.table(14, kInputs);
  rows[0] = Row(kInputs);
  rows[1][7] = 4096;
  for (float& value : rows[2]) value = std::fabs(value);
  for (float& value : rows[3]) value *= 1e-9F;
  for (float& value : rows[4]) value *= 1e9F;
  Table weights = random.table(40, kInputs, 0.05F);
  std::ranges::copy(rows, weights.begin());
  const auto norm = [](const Row& row) { return std::sqrt(reference::multiply({{row}}, row)[0]); };
  for (const Target& target : targets()) {
    if (target.dtype != DType::kF32) continue;
    SCOPED_TRACE(target.name);
    Rig rig(target);
    const Weight* weight = rig.load(TestMatrix(weights, target.dtype));
    const Input in = rig.input(rows);
    const Activations out = rig.activations(40);
    rig.finish();
    const Table actual = rig.run(in, count_up(14), out, [&] {
      rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
    });
    for (size_t row = 0; row < rows.size(); ++row) {
      const Row expected = reference::multiply({weights}, rows[row]);
      for (size_t i = 0; i < weights.size(); ++i) {
        const double size = std::max<double>(
            std::fabs(expected[i]), norm(rows[row]) * norm(weights[i]) / std::sqrt(kInputs));
        EXPECT_NEAR(actual[row][i], expected[i], 2e-5 * size) << row << ", " << i;
      }
    }
  }
}

TEST(OutputRows, AreThoseFromTheFirstThatIsDrawnOrPooled) {
  const std::vector<Token> tokens = count_up(13, 100);
  const std::vector<SequenceSpan> sequences = {
      {.first_row = 0, .count = 3, .first_position = 40},  // In the middle of its prompt.
      {.first_row = 3, .count = 1, .first_position = 9},
      {.first_row = 4, .count = 5, .adapter = 2},
      {.first_row = 9, .count = 2, .pooled = true},
      {.first_row = 11, .count = 2}};
  const std::vector<Draw> draws = {{.row = 3}, {.row = 6}, {.row = 8}, {.row = 12}};
  cpu::OutputRows rows;
  const Batch whole{.tokens = tokens, .sequences = sequences, .draws = draws};
  const Batch kept = rows.narrow(whole, Pooling::kMean);

  EXPECT_TRUE(std::ranges::equal(rows.origins(), std::array{2, 3, 6, 7, 8, 9, 10, 12}));
  EXPECT_TRUE(std::ranges::equal(kept.tokens, std::array{102, 103, 106, 107, 108, 109, 110, 112}));
  EXPECT_TRUE(std::ranges::equal(kept.draws, std::array{1, 2, 4, 7}, {}, &Draw::row));
  const auto have = [&](int32_t SequenceSpan::* field, std::array<int32_t, 5> values) {
    return std::ranges::equal(kept.sequences, values, {}, field);
  };
  EXPECT_TRUE(have(&SequenceSpan::first_row, {0, 1, 2, 5, 7}));
  EXPECT_TRUE(have(&SequenceSpan::count, {1, 1, 3, 2, 1}));
  EXPECT_TRUE(have(&SequenceSpan::first_position, {42, 9, 2, 0, 1}));
  EXPECT_TRUE(have(&SequenceSpan::adapter, {0, 0, 2, 0, 0}));

  rows.narrow(whole, Pooling::kFirst);
  EXPECT_TRUE(std::ranges::equal(rows.origins(), std::array{2, 3, 6, 7, 8, 9, 12}));
  rows.narrow(whole, Pooling::kLast);
  EXPECT_TRUE(std::ranges::equal(rows.origins(), std::array{2, 3, 6, 7, 8, 10, 12}));
}

TEST(KvCache, GetsAsMuchMemoryAheadAsIsInUseAndNoMoreThanThePool) {
  const Target target = targets().back();
  ASSERT_EQ(target.dtype, DType::kF32);
  Rig rig(target);
  // 4 blocks a huge page.
  rig.finish({.kv = std::vector(8, KvShape{.heads = 8, .kv_heads = 8, .head_size = 64})});
  const auto pages_ahead_after_writing = [&](int32_t block) {
    const SequenceSpan sequence{.count = 1, .blocks = {&block, 1}};
    rig.step({}, {.tokens = count_up(1), .sequences = {&sequence, 1}}, [] {});
    int pages = 0;
    while (rig->steps().work_ahead()) ++pages;
    return pages;
  };
  EXPECT_FALSE(rig->steps().work_ahead());
  EXPECT_EQ(pages_ahead_after_writing(0), 1);
  EXPECT_EQ(pages_ahead_after_writing(1), 0);
  EXPECT_EQ(pages_ahead_after_writing(9), 3);
  EXPECT_EQ(pages_ahead_after_writing(Rig::kBlocks - 1), 0);
}

// Ranks that are threads of this process.
class ThreadGroup {
 public:
  static constexpr int kRanks = 3;

  class Member final : public Communicator {
   public:
    Member(ThreadGroup& group, int rank) : group_(group), rank_(rank) {}

    void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
      group_.offered_[rank_] = mine;
      group_.barrier_.arrive_and_wait();
      auto out = all.begin();
      for (const auto& bytes : group_.offered_) out = std::ranges::copy(bytes, out).out;
      group_.barrier_.arrive_and_wait();
    }
    void send_to_next_stage(std::span<const std::byte> /*bytes*/) override { FAIL(); }
    void receive_from_previous_stage(std::span<std::byte> /*bytes*/) override { FAIL(); }
    Result<void> status() override { return {}; }

   private:
    ThreadGroup& group_;
    int rank_;
  };

 private:
  std::barrier<> barrier_{kRanks};
  std::array<std::span<const std::byte>, kRanks> offered_;
};

TEST(TensorParallel, RanksShareTheTableTheSumsAndTheHead) {
  constexpr int kVocabulary = 100;
  constexpr int kShard = 34;
  constexpr int kWidth = 48;
  Target target = targets()[2];
  ::unsetenv("RELIGHT_CPU_ISA");
  target.open = [](int /*threads*/) { return must(open_cpu_device({})); };
  Random random(1);
  const Table table = random.table(kVocabulary, kWidth);
  const std::array parts = {random.table(kWidth, kWidth, 0.1F), random.table(kWidth, kWidth, 0.1F),
                            random.table(kWidth, kWidth, 0.1F)};
  const std::vector<Token> tokens = {3, 34, 99};
  const SamplingParams greedy{.temperature = 0};
  const std::vector<Draw> draws = {{.row = 0, .params = &greedy, .logprobs = 0},
                                   {.row = 2, .params = &greedy, .logprobs = 0}};

  ThreadGroup group;
  std::array<BatchOutput, ThreadGroup::kRanks> outputs;
  const auto run_rank = [&](int rank) {
    ThreadGroup::Member member(group, rank);
    RigOptions options{.communicator = &member};
    options.config.vocabulary = kVocabulary;
    options.config.tensor_rank = rank;
    options.config.tensor_ranks = ThreadGroup::kRanks;
    Rig rig(target, options);
    const int first = rank * kShard;
    const Input in =
        rig.input({table.begin() + first, table.begin() + std::min(first + kShard, kVocabulary)});
    const Weight* part = rig.load(TestMatrix(parts[rank], target.dtype));
    rig.finish();
    const std::vector<SequenceSpan> sequences = single_rows(3, /*pooled=*/true);
    outputs[rank] = rig.step(in, {.tokens = tokens, .sequences = sequences, .draws = draws}, [&] {
      rig.ops().products.linear_all_reduce(in.residual, in.activations, *part);
      rig.ops().outputs.sample(in.residual, {.weight = in.table});
      rig.ops().outputs.pool(in.residual, Pooling::kLast);
    });
  };
  {
    const std::jthread second(run_rank, 1);
    const std::jthread third(run_rank, 2);
    run_rank(0);
  }

  Table sums(tokens.size(), Row(kWidth));
  for (size_t i = 0; i < tokens.size(); ++i) {
    for (const Table& part : parts) {
      sums[i] = reference::add(sums[i], reference::multiply({part}, table[tokens[i]]));
    }
  }
  EXPECT_TRUE(is_near(outputs[0].embeddings, sums, target.tolerance));
  ASSERT_EQ(outputs[0].drawn.size(), draws.size());
  for (size_t i = 0; i < draws.size(); ++i) {
    const ScoredToken expected = reference::draw(reference::multiply({table}, sums[draws[i].row]),
                                                 draws[i], LogprobsMode::kRawLogprobs);
    EXPECT_EQ(outputs[0].drawn[i].scored.token, expected.token);
    EXPECT_NEAR(outputs[0].drawn[i].scored.logprob, expected.logprob, 1e-4);
  }
  EXPECT_TRUE(outputs[1].drawn.empty() && outputs[1].embeddings.empty());
}

}  // namespace
}  // namespace relight::backend::test
