// The paths that only CUDA has, which the operations' common tests are too small to reach.

#include <cmath>
#include <deque>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

RigOptions with_rows(int32_t rows) {
  RigOptions options;
  options.config.max_rows = options.config.max_sequences = rows;
  return options;
}

Table products(const TestMatrix& matrix, const Table& rows) {
  return map_rows(rows, [&](const Row& row) { return reference::multiply(matrix.plain(), row); });
}

Table first_rows(const Table& rows, int count) { return {rows.begin(), rows.begin() + count}; }

TEST_P(Operations, CudaMultipliesRaggedShapesByEveryMethod) {
  constexpr int kInputs = 531;
  constexpr int kOutputs = 37;
  const Table rows = random.table(131, kInputs);
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    Rig rig(target(), with_rows(131));
    const TestMatrix matrix(random, kOutputs, kInputs, dtype(), form, /*has_bias=*/true);
    const Weight* weight = rig.load(matrix);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(kOutputs);
    rig.finish();
    const Table expected = products(matrix, rows);
    const auto run = [&](int count) {
      return rig.run(in, count_up(count), out, [&] {
        rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
      });
    };
    const Table wide = run(67);
    EXPECT_TRUE(is_near(wide, first_rows(expected, 67), tolerance()));
    EXPECT_TRUE(is_near(run(131), expected, tolerance()));
    if (form.encoding != Encoding::kFloat) {
      EXPECT_TRUE(run(3) == first_rows(wide, 3)) << "our own kernel's sums depend on the batch";
    }
  }
}

TEST_P(Operations, CudaMultipliesInFp8WithoutOverflow) {
  constexpr double kFp8Tolerance = 0.15;  // Inputs keep four bits.
  const Table rows = random.table(41, 160, 8);
  Rig rig(target());
  const TestMatrix matrix(random, 96, 160, dtype(), {"fp8", Encoding::kFp8}, /*has_bias=*/true);
  const Weight* weight = rig.load(matrix);
  const Input in = rig.input(rows);
  const Activations out = rig.activations(96);
  rig.finish();
  EXPECT_TRUE(is_near(
      rig.run(in, count_up(41), out,
              [&] { rig.ops().products.linear(out, in.activations, *weight, Activation::kNone); }),
      products(matrix, rows), kFp8Tolerance));
}

TEST_P(Operations, CudaMixesExpertsInSeveralPassesAndAlikeInAnyBatch) {
  constexpr int kExperts = 11;
  constexpr int kHidden = 43;
  constexpr int kWide = 21;
  const Table rows = random.table(30, kHidden);
  Rig rig(target(), with_rows(30));
  Table picks(kExperts, Row(kHidden));
  std::deque<TestMatrix> matrices;
  std::vector<const MatrixSource*> ups;
  std::vector<const MatrixSource*> downs;
  reference::Mixture plain;
  for (int i = 0; i < kExperts; ++i) {
    picks[i][i] = 1;
    ups.push_back(&matrices.emplace_back(random, 2 * kWide, kHidden, dtype()));
    plain.gate_up.push_back(matrices.back().plain());
    downs.push_back(&matrices.emplace_back(random, kHidden, kWide, dtype()));
    plain.down.push_back(matrices.back().plain());
  }
  const TestMatrix router(picks, dtype());
  plain.router = router.plain();
  const Experts experts{.router = {.weight = rig.load(router), .top_k = 10},
                        .gate_up = rig.load_experts(ups, WeightUse::kGated),
                        .down = rig.load_experts(downs, WeightUse::kLinear)};
  const Input in = rig.input(rows);
  rig.finish();
  const auto run = [&](int count) {
    return rig.run(in, count_up(count), in.activations,
                   [&] { rig.ops().experts.mix(in.activations, in.activations, experts); });
  };
  const Table all = run(30);
  EXPECT_TRUE(is_near(
      all, map_rows(rows, [&](const Row& row) { return reference::mix(plain, experts, row); }),
      2 * tolerance()));
  EXPECT_TRUE(run(2) == first_rows(all, 2));
}

// A sequence is stored whole, and its last rows are attended to: as a prefill, as a draft's rows
// and as one decoded token.
void expect_attention(const Target& target, Attention attention, bool fp8_cache, int32_t length,
                      int32_t pool_blocks = Rig::kBlocks) {
  const int32_t size = attention.head_size;
  SCOPED_TRACE(fmt::format("{} heads of {}, FP8 {}", attention.heads, size, fp8_cache));
  attention.scale = 1 / std::sqrt(static_cast<float>(size));
  attention.key_scale = 0.5F;
  attention.value_scale = 2;
  const Table qkv =
      Random(5).table(length, int64_t{size} * (attention.heads + 2 * attention.kv_heads));
  const Table expected =
      reference::attend(qkv, attention, {.rope = Table(length), .fp8_cache = fp8_cache});

  RigOptions options = with_rows(length);
  options.config.fp8_kv_cache = fp8_cache;
  options.config.memory_budget = int64_t{6} << 30;
  Rig rig(target, options);
  const Input in = rig.input(qkv);
  const Activations out = rig.activations(int64_t{size} * attention.heads);
  rig.finish({.kv = {KvShape::of(attention)}}, pool_blocks);
  std::vector<int32_t> blocks = count_up(length / 16 + 1);
  for (int32_t& block : blocks) block = pool_blocks - 1 - 2 * block;

  const auto run = [&](int32_t count, FunctionRef<void()> forward) {
    const std::vector<SequenceSpan> span = {
        {.count = count, .first_position = length - count, .blocks = blocks}};
    rig.step(in, {.tokens = count_up(count, length - count), .sequences = span}, forward);
  };
  run(length, [&] { rig.ops().attention.rope_and_store_kv(in.activations, attention); });
  EXPECT_GT(rig.progress().device_work, 0);
  for (const int32_t count :
       {std::min(length, 130 / (attention.heads / attention.kv_heads) + 9), 2}) {
    run(count, [&] { rig.ops().attention.paged_attention(out, in.activations, attention); });
    EXPECT_TRUE(is_near(rig.read(out, count), {expected.end() - count, expected.end()},
                        2 * target.tolerance))
        << count << " rows";
  }
  const std::vector<BlockCheck> checks = {{blocks[0], 16}, {blocks[1], 16}};
  must(rig->caches().damage(blocks[1]));
  EXPECT_EQ(must(rig->caches().find_damaged(checks)), std::vector{blocks[1]});
}

TEST_P(Operations, CudaAttendsWithEveryBuildOfFlashInfer) {
  for (const int32_t size : {64, 128, 256}) {
    for (const bool fp8_cache : {false, true}) {
      expect_attention(target(), {.heads = 6, .kv_heads = 2, .head_size = size}, fp8_cache, 75);
    }
  }
}

TEST_P(Operations, CudaSplitsLongContextsUnderWindowsAndCaps) {
  expect_attention(target(), {.heads = 20, .kv_heads = 1, .head_size = 64}, false, 290);
  for (const int32_t window : {30, 270}) {
    expect_attention(target(),
                     {.heads = 4, .kv_heads = 1, .head_size = 64, .window = window, .softcap = 2},
                     false, 530);
  }
}

TEST_P(Operations, CudaReachesKvPastTwoToTheThirtyOneValues) {
  for (const int32_t size : {64, 48}) {
    const int32_t blocks = (int64_t{1} << 31) / (int64_t{2} * 16 * size) + 100;
    expect_attention(target(), {.heads = 2, .kv_heads = 1, .head_size = size}, false, 40, blocks);
  }
}

}  // namespace
}  // namespace relight::backend::test
