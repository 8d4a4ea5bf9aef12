// Attention and the KV cache.

#include <array>
#include <cmath>
#include <deque>
#include <set>
#include <thread>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

struct Case {
  std::string name;
  Attention attention;
  int length = 0;
  bool has_norms = false;
  bool fp8_cache = false;
  bool has_extras = false;  // Sinks, and queries scaled by position.
};

std::vector<Case> cases() {
  return {{"grouped heads, past a tile",
           {.kv_layer = 1, .heads = 3, .kv_heads = 1, .head_size = 64, .rope = {.dimensions = 64}},
           275},
          {"a small head, partly rotated",
           {.heads = 4, .kv_heads = 2, .head_size = 16, .rope = {.dimensions = 12}},
           41},
          {"a window, a cap and norms",
           {.heads = 2,
            .kv_heads = 2,
            .head_size = 80,
            .window = 21,
            .softcap = 3,
            .rope = {.dimensions = 80}},
           300,
           /*has_norms=*/true},
          // Without RoPE both sides round the same numbers to FP8.
          {"an FP8 cache",
           {.heads = 2, .kv_heads = 1, .head_size = 128, .key_scale = 0.5F, .value_scale = 0.25F},
           50,
           /*has_norms=*/false,
           /*fp8_cache=*/true}};
}

std::vector<Case> cases_with_options() {
  return {{.name = "sinks, scaled queries, and a gate after each query",
           .attention = {.heads = 4,
                         .kv_heads = 2,
                         .head_size = 64,
                         .gated = true,
                         .window = 9,
                         .rope = {.dimensions = 16}},
           .length = 41,
           .has_norms = true,
           .has_extras = true},
          {.name = "a wide head with a gap in its rotation",
           .attention = {.heads = 2,
                         .kv_heads = 1,
                         .head_size = 512,

                         .rope = {.dimensions = 128, .gap = 192}},
           .length = 20,
           .has_norms = true,
           .has_extras = true},
          {.name = "a latent head, past a tile",
           .attention = {.heads = 3,
                         .kv_heads = 1,
                         .head_size = 88,
                         .latent_size = 72,
                         .rope = {.dimensions = 16, .first = 72, .interleaved = true}},
           .length = 275,
           .has_norms = true},
          {.name = "a latent head in an FP8 cache",
           .attention = {.heads = 2,
                         .kv_heads = 1,
                         .head_size = 48,
                         .latent_size = 32,
                         .key_scale = 0.5F,
                         .value_scale = 0.5F},
           .length = 35,
           .fp8_cache = true},
          {.name = "norms over all heads, and neighbours rotated",
           .attention = {.heads = 4,
                         .kv_heads = 2,
                         .head_size = 24,
                         .rope = {.dimensions = 8, .first = 10, .interleaved = true},
                         .norms_span_heads = true},
           .length = 20,
           .has_norms = true}};
}

// One sequence's rows, loaded into a rig.
class TestSequence {
 public:
  // Some of its positions, in blocks that stand for one request.
  struct Chunk {
    int32_t first;
    int32_t count;
    std::vector<int32_t> blocks;
    Token first_token = first;  // Which of the rows it has.
  };

  TestSequence(const Target& target, const Case& test, RigOptions options = {})
      : rig(target, with_cache(options, test)), attention_(test.attention) {
    Random random(3);
    const int size = attention_.head_size;
    attention_.scale = 1 / std::sqrt(static_cast<float>(size));
    qkv_ = random.table(test.length, attention_.row_width());
    weights_.fp8_cache = test.fp8_cache;
    Row angles;
    for (int position = 0; position < options.config.max_model_len; ++position) {
      const int half = attention_.rope.dimensions / 2;
      Row& row = weights_.rope.emplace_back(2 * half);
      for (int i = 0; i < half; ++i) {
        row[i] = std::cos(position / (1.0 + i * i));
        row[half + i] = std::sin(position / (1.0 + i * i));
      }
      angles.insert(angles.end(), row.begin(), row.end());
    }
    if (test.has_norms) {
      const auto norm_of = [&](int64_t heads) -> reference::Normalization {
        return {.scale =
                    random.row(attention_.value_size() * (attention_.norms_span_heads ? heads : 1)),
                .epsilon = 1e-6F};
      };
      weights_.query_norm = norm_of(attention_.heads);
      weights_.key_norm = norm_of(attention_.kv_heads);
      if (test.has_extras) weights_.value_norm = norm_of(1);
    }
    if (test.has_extras) {
      weights_.sinks = random.row(attention_.heads);
      weights_.query_scales = random.row(options.config.max_model_len);
    }
    attention_.sinks = rig.load(weights_.sinks);
    attention_.query_scales = rig.load(weights_.query_scales);
    attention_.value_norm = rig.load(weights_.value_norm);
    attention_.rope.table = rig.load(angles);
    attention_.query_norm = rig.load(weights_.query_norm);
    attention_.key_norm = rig.load(weights_.key_norm);
    in_ = rig.input(qkv_);
    poison_ = rig.input(Table(1, Row(qkv_[0].size(), std::nanf(""))));
    out_ = rig.activations(int64_t{attention_.value_size()} * attention_.heads);
    survived = rig.finish({.kv = std::vector(2, KvShape::of(attention_))});
  }

  Table expected() const { return reference::attend(qkv_, attention_, weights_); }

  // One step, which writes both layers.
  Table run(const std::vector<Chunk>& chunks, bool poisoned = false) {
    std::vector<Token> tokens;
    std::vector<SequenceSpan> sequences;
    for (const Chunk& chunk : chunks) {
      sequences.push_back({.slot = static_cast<int32_t>(sequences.size()),
                           .first_row = static_cast<int32_t>(tokens.size()),
                           .count = chunk.count,
                           .first_position = chunk.first,
                           .blocks = chunk.blocks});
      for (int i = 0; i < chunk.count; ++i) tokens.push_back(poisoned ? 0 : chunk.first_token + i);
    }
    const Input& in = poisoned ? poison_ : in_;
    rig.step(in, {.tokens = tokens, .sequences = sequences}, [&] {
      rig.ops().attention.rope_and_store_kv(in.activations, attention_);
      rig.ops().attention.paged_attention(out_, in.activations, attention_);
      Attention other = attention_;
      other.kv_layer = 1 - other.kv_layer;
      rig.ops().attention.rope_and_store_kv(in.activations, other);
    });
    return rig.read(out_, std::ssize(tokens));
  }

  // The whole sequence, in chunks whose sizes go round `sizes`.
  Table run_all(const std::vector<int>& sizes, const std::vector<int32_t>& blocks,
                bool poisoned = false) {
    Table all;
    for (size_t i = 0; all.size() < qkv_.size(); ++i) {
      const auto first = static_cast<int32_t>(all.size());
      const int count = std::min<int>(sizes[i % sizes.size()], qkv_.size() - first);
      for (Row& row : run({{first, count, blocks}}, poisoned)) all.push_back(std::move(row));
    }
    return all;
  }

  Rig rig;
  bool survived = false;

 private:
  static RigOptions with_cache(RigOptions options, const Case& test) {
    options.config.fp8_kv_cache = test.fp8_cache;
    return options;
  }

  Attention attention_;
  reference::AttentionWeights weights_;
  Table qkv_;
  Input in_;
  Input poison_;
  Activations out_;
};

std::vector<int32_t> scattered_blocks(int32_t first = 0) {
  std::vector<int32_t> blocks = count_up(20);
  for (int32_t& block : blocks) block = first + block * 7 % 20;
  return blocks;
}

TEST_P(Operations, PagedAttentionMatchesTheReference) {
  for (const Case& test : cases()) {
    SCOPED_TRACE(test.name);
    TestSequence sequence(target(), test);
    EXPECT_TRUE(is_near(sequence.run_all({37, 1, 64, 1, 1}, scattered_blocks()),
                        sequence.expected(), 2 * tolerance()));
  }
}

TEST_P(Operations, EveryOptionOfAttentionMatchesTheReference) {
  for (const Case& test : cases_with_options()) {
    SCOPED_TRACE(test.name);
    TestSequence sequence(target(), test);
    EXPECT_TRUE(is_near(sequence.run_all({17, 1, 2, 61}, scattered_blocks()), sequence.expected(),
                        3 * tolerance()));
  }
}

TEST_P(Operations, EachHeadIsProjectedByItsOwnMatrix) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kColumns = 32;
  constexpr int64_t kOutputs = 40;
  for (const int64_t rest : {0, 8}) {
    const Table rows = random.table(37, kHeads * (kColumns + rest));
    Rig rig(target());
    std::deque<TestMatrix> matrices;
    std::vector<const MatrixSource*> sources(kHeads);
    for (auto& source : sources)
      source = &matrices.emplace_back(random, kOutputs, kColumns, dtype());
    const Weight* weight = rig.load_experts(sources, WeightUse::kByHead);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(kHeads * (kOutputs + rest));
    rig.finish();
    const Table expected = map_rows(rows, [&](const Row& row) {
      Row all;
      for (int64_t head = 0; head < kHeads; ++head) {
        const auto first = row.begin() + head * (kColumns + rest);
        const Row product = multiply(matrices[head].plain(), Row(first, first + kColumns));
        all.insert(all.end(), product.begin(), product.end());
        all.insert(all.end(), first + kColumns, first + kColumns + rest);
      }
      return all;
    });
    for (const int count : {1, 37}) {
      const Table actual = rig.run(in, count_up(count), out, [&] {
        rig.ops().attention.project_heads(out, in.activations, *weight);
      });
      EXPECT_TRUE(is_near(actual, {expected.begin(), expected.begin() + count}, tolerance()));
    }
  }
}

TEST_P(Operations, AttentionIgnoresWhatEarlierRequestsLeftInItsBlocks) {
  TestSequence sequence(target(), cases()[1]);
  sequence.run_all({64}, scattered_blocks(), /*poisoned=*/true);
  EXPECT_TRUE(is_near(sequence.run_all({3, 1, 1}, scattered_blocks()), sequence.expected(),
                      2 * tolerance()));
}

TEST_P(Operations, SequencesInOneBatchKeepToTheirOwnBlocks) {
  TestSequence sequence(target(), cases()[1]);
  const Table expected = sequence.expected();
  sequence.run({{0, 20, scattered_blocks()}, {0, 3, scattered_blocks(20)}});
  const Table actual = sequence.run(
      {{20, 1, scattered_blocks()}, {3, 18, scattered_blocks(20)}, {0, 2, scattered_blocks(40)}});
  Table wanted = {expected[20]};
  wanted.insert(wanted.end(), &expected[3], &expected[21]);
  wanted.insert(wanted.end(), &expected[0], &expected[2]);
  EXPECT_TRUE(is_near(actual, wanted, 2 * tolerance()));
}

TEST_P(Operations, AttentionDoesNotDependOnChunksBlocksOrThreads) {
  if (!target().is_invariant) GTEST_SKIP();
  for (Case test : cases()) {
    SCOPED_TRACE(test.name);
    test.length = 530;
    RigOptions whole{.threads = 1};
    whole.config.max_rows = whole.config.max_sequences = test.length;
    const Table first = TestSequence(target(), test, whole).run_all({test.length}, count_up(34));

    RigOptions chunked{.threads = 3};
    chunked.config.block_size = 48;
    TestSequence sequence(target(), test, chunked);
    EXPECT_TRUE(sequence.run_all({1, 64, 2, 1, 7, 33}, scattered_blocks()) == first);
  }
}

// Two share two tiles of keys, two more share the first of those, and one parts just before its
// end.
TEST_P(Operations, SequencesThatShareAPrefixGetTheBitsThatEachWouldAlone) {
  if (!target().is_invariant) GTEST_SKIP();
  for (const int threads : {1, 2}) {
    for (Case test : {cases()[1], cases_with_options()[2]}) {
      SCOPED_TRACE(test.name);
      test.length = 600;
      RigOptions options{.threads = threads};
      options.config.block_size = 64;
      TestSequence sequence(target(), test, options);
      std::vector<TestSequence::Chunk> chunks = {{300, 1, {0, 1, 2, 3, 4}},
                                                 {590, 3, {0, 1, 2, 3, 5, 6, 7, 8, 9, 10}},
                                                 {280, 1, {0, 1, 2, 20, 21}},
                                                 {512, 1, {0, 1, 2, 3, 5, 6, 7, 8, 11}},
                                                 {515, 2, {0, 1, 2, 3, 5, 6, 7, 12, 13}}};
      // A block holds other rows than its position's, so that reading the wrong one shows.
      std::set<int32_t> written;
      for (const TestSequence::Chunk& chunk : chunks) {
        for (int32_t line = 0; line < std::ssize(chunk.blocks); ++line) {
          if (!written.insert(chunk.blocks[line]).second) continue;
          sequence.run({{64 * line, 64, chunk.blocks, /*first_token=*/17 * chunk.blocks[line]}});
        }
      }
      Table alone;
      for (const TestSequence::Chunk& chunk : chunks) {
        for (Row& row : sequence.run({chunk})) alone.push_back(std::move(row));
      }
      EXPECT_TRUE(sequence.run(chunks) == alone);
    }
  }
}

TEST_P(Operations, KvOutlivesItsBackEndAndDamageIsFound) {
  for (const Case& test : {cases()[1], cases()[3], cases_with_options()[2]}) {
    SCOPED_TRACE(test.name);
    LocalVault vault;
    RigOptions options{.vault = &vault};
    options.config.block_size = 32;
    const std::vector<int32_t> blocks = {5, 2};
    {
      TestSequence earlier(target(), test, options);
      EXPECT_FALSE(earlier.survived);
      earlier.run({{0, 39, blocks}});
    }
    TestSequence later(target(), test, options);
    EXPECT_TRUE(later.survived);
    const auto damaged = [&](const std::vector<BlockCheck>& checks) {
      return must(later.rig->caches().find_damaged(checks));
    };
    EXPECT_EQ(damaged({{5, 32}, {2, 7}}), std::vector<int32_t>());
    EXPECT_EQ(damaged({{5, 32}, {2, 8}}), std::vector<int32_t>{2}) << "a slot was never written";
    EXPECT_TRUE(is_near(later.run({{39, 1, blocks}}), {later.expected()[39]}, 2 * tolerance()));

    must(later.rig->caches().damage(5));
    EXPECT_EQ(damaged({{5, 32}, {2, 8}}), std::vector<int32_t>{5});
    later.run({{0, 32, blocks}});
    EXPECT_EQ(damaged({{5, 32}, {2, 8}}), std::vector<int32_t>());
  }
}

TEST_P(Operations, KvThatIsCopiedOutAndIntoOtherBlocksIsWhole) {
  for (const Case& test : {cases()[1], cases()[3], cases_with_options()[2]}) {
    SCOPED_TRACE(test.name);
    RigOptions options;
    options.config.block_size = 32;
    TestSequence earlier(target(), test, options);
    TestSequence later(target(), test, options);
    const std::vector<int32_t> from = {5, 2};
    const std::vector<int32_t> to = {0, 7};
    earlier.run({{0, 39, from}});

    CacheStorage& source = earlier.rig->caches();
    CacheStorage& destination = later.rig->caches();
    must(source.prepare_copies());
    must(destination.prepare_copies());
    std::vector<std::byte> host(2 * source.bytes_per_block());
    std::byte* second = host.data() + source.bytes_per_block();
    std::jthread([&] {
      EXPECT_TRUE(source.copy_out(std::vector<BlockCopy>{{5, host.data()}, {2, second}}));
      EXPECT_TRUE(destination.copy_in(std::vector<BlockCopy>{{0, host.data()}, {7, second}}));
    }).join();
    EXPECT_EQ(must(destination.find_damaged(std::vector<BlockCheck>{{0, 32}, {7, 7}})),
              std::vector<int32_t>());
    EXPECT_EQ(later.run({{39, 1, to}}), earlier.run({{39, 1, from}}));
  }
}

// The second layer's column has two blocks, and whatever it has passed is full of NaNs.
TEST_P(Operations, LayersOfDifferentShapesKeepToTheirColumnsAndWindows) {
  constexpr int32_t kLength = 80;
  const std::array layers = {
      Attention{.kv_layer = 0, .heads = 2, .kv_heads = 1, .head_size = 48, .scale = 0.2F},
      Attention{
          .kv_layer = 1, .heads = 2, .kv_heads = 1, .head_size = 64, .scale = 0.1F, .window = 10}};
  const std::array tables = {random.table(kLength, 4 * 48), random.table(kLength, 4 * 64)};
  Rig rig(target());
  const std::array inputs = {rig.input(tables[0]), rig.input(tables[1])};
  const std::array outs = {rig.activations(2 * 48), rig.activations(2 * 64)};
  const Input poison = rig.input(Table(16, Row(4 * 64, std::nanf(""))));
  rig.finish({.kv = {KvShape::of(layers[0]), KvShape::of(layers[1])}});
  ASSERT_EQ(rig->caches().shape(), (CacheShape{.groups = {{}, {.window = 10}}}));

  std::vector<int32_t> blocks;
  const auto run = [&](const Input& in, int32_t layer, int32_t first, Token first_token) {
    const SequenceSpan span{.count = 16, .first_position = first, .blocks = blocks};
    rig.step(in, {.tokens = count_up(16, first_token), .sequences = {&span, 1}}, [&] {
      rig.ops().attention.rope_and_store_kv(in.activations, layers[layer]);
      rig.ops().attention.paged_attention(outs[layer], in.activations, layers[layer]);
    });
    return rig.read(outs[layer], 16);
  };
  blocks = {1, 0};
  run(poison, 1, 0, 0);
  blocks.clear();
  for (int32_t line = 0; line < kLength / 16; ++line) {
    blocks.insert(blocks.end(), {10 + line, 2 + line % 2});
    if (line >= 2) blocks[2 * (line - 2) + 1] = line % 2 == 0 ? 0 : kNoBlock;
    for (const int32_t layer : {0, 1}) {
      const Table expected =
          reference::attend(tables[layer], layers[layer], {.rope = Table(kLength)});
      const auto first = expected.begin() + int64_t{16} * line;
      EXPECT_TRUE(is_near(run(inputs[layer], layer, 16 * line, 16 * line), {first, first + 16},
                          2 * tolerance()));
    }
  }
  const std::vector<BlockCheck> checks = {{14, 16, 0}, {2, 16, 1}, {3, 16, 1}};
  must(rig->caches().damage(3));
  EXPECT_EQ(must(rig->caches().find_damaged(checks)), std::vector{3});
}

}  // namespace
}  // namespace relight::backend::test
