// The paths that only Vulkan has, which the operations' common tests are too small to reach.

#include <cmath>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

RigOptions options_for_rows(int32_t rows) {
  RigOptions options;
  options.config.max_rows = options.config.max_sequences = rows;
  return options;
}

// Deep enough for several slabs and for every split, and wide enough for several tiles.
TEST_P(Operations, VulkanGivesDeepProductsTheSameBitsInEveryTile) {
  constexpr int kRows = 70;
  for (const auto& [form, inputs] : {std::pair(forms()[0], 544), {forms()[7], 531}}) {
    SCOPED_TRACE(form.name);
    const Table rows = random.table(kRows, inputs);
    Rig rig(target(), options_for_rows(kRows));
    const TestMatrix matrix(random, 2 * 75, inputs, dtype(), form, /*has_bias=*/true);
    const Weight* weight = rig.load(matrix, WeightUse::kGated);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(75);
    rig.finish();
    const auto run = [&](int first, int count) {
      return rig.run(in, count_up(count, first), out, [&] {
        rig.ops().products.gated_linear(out, in.activations, *weight, Activation::kSilu);
      });
    };
    const Table all = run(0, kRows);
    const Table expected = map_rows(rows, [&](const Row& row) {
      return reference::gate(reference::multiply(matrix.plain(), row), Activation::kSilu);
    });
    EXPECT_TRUE(is_near(all, expected, 4 * tolerance(form)));
    for (const int count : {1, 3, 7, 19}) {
      EXPECT_TRUE(run(count, count) == Table(&all[count], &all[count] + count)) << count << " rows";
    }
  }
}

TEST_P(Operations, VulkanMultipliesInputsBeyondTheRangeOfFloat16) {
  const Table rows = random.table(3, 168);
  Rig rig(target());
  const TestMatrix matrix(random, 40, 168, dtype());
  const Weight* weight = rig.load(matrix);
  const Input in = rig.input(rows);
  const Activations out = rig.activations(40);
  rig.finish();
  const auto run = [&](float scale) {
    return rig.run(in, count_up(3), out, [&] {
      rig.ops().rows.add(in.activations, in.residual, scale);
      rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
    });
  };
  const Table plain = run(1);
  for (const float scale : {0x1p30F, 0x1p-30F}) {
    Table scaled = run(scale);
    for (Row& row : scaled) {
      for (float& value : row) value /= scale;
    }
    EXPECT_TRUE(scaled == plain) << scale;
  }
}

TEST_P(Operations, VulkanGivesSplitAndReplayedAttentionTheBitsOfWhole) {
  constexpr int32_t kLength = 400;
  for (const int32_t window : {0, 150}) {
    SCOPED_TRACE(window);
    const Attention attention{
        .heads = 6, .kv_heads = 1, .head_size = 64, .scale = 0.25F, .window = window};
    const Table qkv = random.table(kLength, attention.row_width());
    RigOptions options = options_for_rows(kLength);
    options.config.enforce_eager = false;
    Rig rig(target(), options);
    const Input in = rig.input(qkv);
    const Activations out = rig.activations(6 * 64);
    rig.finish({.kv = {KvShape::of(attention)}});
    const std::vector<int32_t> blocks = count_up(kLength / 16);
    const auto run = [&](int32_t first, int32_t count, bool allow_graphs,
                         FunctionRef<void()> forward) {
      const std::vector<SequenceSpan> span = {
          {.count = count, .first_position = first, .blocks = blocks}};
      rig.step(in,
               {.tokens = count_up(count, first), .sequences = span, .allow_graphs = allow_graphs},
               forward);
      return rig.read(out, count);
    };
    const auto attend = [&] {
      rig.ops().attention.paged_attention(out, in.activations, attention);
    };
    run(0, kLength, false,
        [&] { rig.ops().attention.rope_and_store_kv(in.activations, attention); });

    constexpr int32_t kFirst = 376;
    const Table whole = run(kFirst, kLength - kFirst, false, attend);
    const Table expected = reference::attend(qkv, attention, {.rope = Table(kLength)});
    EXPECT_TRUE(is_near(whole, {expected.begin() + kFirst, expected.end()}, 4 * tolerance()));
    // The last two replay one graph, on either side of a segment's end.
    for (const auto& [first, count, allow_graphs] :
         {std::tuple(399, 1, false), {380, 7, false}, {377, 3, true}, {390, 4, true}}) {
      const auto start = whole.begin() + (first - kFirst);
      EXPECT_TRUE(run(first, count, allow_graphs, attend) == Table(start, start + count)) << first;
    }
  }
}

TEST_P(Operations, VulkanTakesMoreRowsThanAGridHas) {
  constexpr int32_t kRows = 65536 + 10;
  const Table rows = random.table(7, 4);
  RigOptions options;
  options.config.max_rows = options.config.max_model_len = kRows;
  options.config.max_logprobs = 0;
  Rig rig(target(), options);
  const Input in = rig.input(rows);
  rig.finish({});
  std::vector<Token> tokens(kRows);
  tokens.back() = 5;
  const std::vector<SequenceSpan> span = {{.count = kRows, .pooled = true}};
  const BatchOutput output = rig.step(in, {.tokens = tokens, .sequences = span}, [&] {
    rig.ops().outputs.pool(in.activations, Pooling::kLast);
  });
  EXPECT_TRUE(output.embeddings == Table{rows[5]});
}

}  // namespace
}  // namespace relight::backend::test
