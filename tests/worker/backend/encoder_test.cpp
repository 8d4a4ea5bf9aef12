#include <cmath>

#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

constexpr int32_t kEncoderRows = 330;

Table attend_both_ways(const Target& target, int threads, const Table& qkv, Attention attention,
                       const reference::AttentionWeights& weights,
                       std::span<const SequenceSpan> sequences) {
  RigOptions options{.threads = threads};
  options.config.max_rows = options.config.max_sequences = kEncoderRows;
  Rig rig(target, options);
  const auto load_table = [&](const Table& table) {
    Row all;
    for (const Row& row : table) all.insert(all.end(), row.begin(), row.end());
    return all.empty() ? Vector() : rig.load(all);
  };
  attention.rope.table = load_table(weights.rope);
  attention.distance_bias = load_table(weights.distance_bias);
  if (!weights.query_norm.scale.empty()) {
    attention.query_norm = rig.load(weights.query_norm);
    attention.key_norm = rig.load(weights.key_norm);
  }
  const Input in = rig.input(qkv);
  const Activations out = rig.activations(int64_t{attention.heads} * attention.head_size);
  rig.finish({.encoder = KvShape::of(attention)});
  const int32_t rows = sequences.back().first_row + sequences.back().count;
  rig.step(in, {.tokens = count_up(rows), .sequences = sequences},
           [&] { rig.ops().attention.encoder_attention(out, in.activations, attention); });
  return rig.read(out, rows);
}

// The first has several blocks of keys, and runs of queries.
constexpr SequenceSpan kEncoderSpans[] = {{.slot = 0, .first_row = 0, .count = 277},
                                          {.slot = 1, .first_row = 277, .count = 1},
                                          {.slot = 2, .first_row = 278, .count = 19},
                                          {.slot = 3, .first_row = 297, .count = 33}};

testing::AssertionResult attends_as_the_reference(const Target& target, Random& random,
                                                  const Attention& attention,
                                                  reference::AttentionWeights weights) {
  weights.causal = false;
  const Table qkv = random.table(kEncoderRows, attention.row_width());
  Table expected;
  for (const SequenceSpan& span : kEncoderSpans) {
    const auto first = qkv.begin() + span.first_row;
    for (Row& row : reference::attend({first, first + span.count}, attention, weights)) {
      expected.push_back(std::move(row));
    }
  }
  return is_near(attend_both_ways(target, 2, qkv, attention, weights, kEncoderSpans), expected,
                 2 * target.tolerance);
}

TEST_P(Operations, EncoderAttentionSeesAllOfItsOwnSequence) {
  for (const int32_t size : {32, 72}) {
    const Attention attention{.heads = 2, .kv_heads = 2, .head_size = size, .scale = 0.15F};
    EXPECT_TRUE(attends_as_the_reference(target(), random, attention, {})) << size;
  }
}

TEST_P(Operations, EncoderAttentionAddsABiasByDistance) {
  const Attention attention{.heads = 2, .kv_heads = 2, .head_size = 16, .scale = 0.25F};
  EXPECT_TRUE(attends_as_the_reference(target(), random, attention,
                                       {.distance_bias = random.table(2, 41)}));
}

TEST_P(Operations, EncoderAttentionNormalisesRotatesCapsAndSlides) {
  const Attention attention{.heads = 2,
                            .kv_heads = 1,
                            .head_size = 16,
                            .scale = 0.2F,
                            .window = 21,
                            .softcap = 5,
                            .rope = {.dimensions = 16}};
  Table rope(kEncoderRows, Row(16));
  for (int position = 0; position < kEncoderRows; ++position) {
    for (int pair = 0; pair < 8; ++pair) {
      rope[position][pair] = std::cos(position / (1.0F + pair));
      rope[position][8 + pair] = std::sin(position / (1.0F + pair));
    }
  }
  EXPECT_TRUE(attends_as_the_reference(target(), random, attention,
                                       {.rope = rope,
                                        .query_norm = {.scale = random.row(16), .epsilon = 1e-6F},
                                        .key_norm = {.scale = random.row(16), .epsilon = 1e-6F}}));
}

TEST_P(Operations, EncoderAttentionGivesTheSameBitsInAnyBatch) {
  const Attention attention{
      .heads = 1, .kv_heads = 1, .head_size = 16, .scale = 0.2F, .window = 70};
  const Table qkv = random.table(kEncoderRows, attention.row_width());
  Table together = attend_both_ways(target(), 1, qkv, attention, {}, kEncoderSpans);
  together.resize(kEncoderSpans[0].count);
  EXPECT_EQ(attend_both_ways(target(), 3, qkv, attention, {}, std::span(kEncoderSpans, 1)),
            together);
}

}  // namespace
}  // namespace relight::backend::test
