#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <random>
#include <set>

#include "worker/backend/gpu/cuda/plan/attention_plan.h"
#include "worker/backend/gpu/cuda/plan/attention_tiles.h"
#include "worker/backend/gpu/cuda/plan/product_plan.h"
#include "worker/backend/gpu/cuda/runtime/card.h"
#include "worker/backend/gpu/plan/budget.h"
#include "worker/backend/gpu/plan/draw_plan.h"
#include "worker/backend/gpu/plan/step_plan.h"
#include "worker/backend/gpu/vendor/products.h"

namespace relight::backend::cuda {
namespace {

using testing::HasSubstr;

const StepLimits kLimits{
    .max_rows = 600, .max_sequences = 64, .max_pages = 512, .block_size = 16, .graphs = true};

AttentionShape shape_for(int seed) {
  return {.group_size = std::array{20, 1, 4, 7, 160}[seed % 5],
          .head_size = seed % 3 == 0 ? 256 : 128,
          .spare_chunks = seed % 7 < 3 ? 33 : 264,
          .max_rows = kLimits.max_rows,
          .max_sequences = kLimits.max_sequences,
          .max_keys = kLimits.max_pages * kLimits.block_size,
          .same_bits = seed % 4 == 3};
}

const std::map<int32_t, int32_t> kAdapters = {{7, 0}, {8, 1}, {9, 2}};

struct RandomBatch {
  RandomBatch(std::mt19937& random, int32_t longest_span) : blocks(kLimits.max_pages) {
    const auto below = [&](int32_t end) { return static_cast<int32_t>(random() % end); };
    std::iota(blocks.begin(), blocks.end(), 100);
    const int32_t wanted = 1 + below(kLimits.max_sequences);
    for (int32_t slot = 0; slot < wanted && tokens.size() < kLimits.max_rows; ++slot) {
      const int32_t count =
          1 + below(std::min<int32_t>(longest_span, kLimits.max_rows - tokens.size()));
      sequences.push_back({.slot = slot,
                           .first_row = static_cast<int32_t>(tokens.size()),
                           .count = count,
                           .first_position = below(kLimits.max_pages * kLimits.block_size - count),
                           .blocks = blocks,
                           .adapter = below(8) == 0 ? 7 + below(3) : 0});
      tokens.resize(tokens.size() + count, 5);
    }
  }

  StepPlan plan(const AttentionShape& shape) {
    const Batch batch{tokens, sequences};
    return plan_step(batch, kLimits, kAdapters,
                     [&](StepPlan& plan) { attention = place_attention(plan, batch, shape); });
  }

  PlacedAttention attention;
  std::vector<int32_t> blocks;
  std::vector<Token> tokens;
  std::vector<SequenceSpan> sequences;
};

TEST(StepPlan, EveryPacketFitsTheBufferReservedAtStartUp) {
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    RandomBatch batch(random, i % 11 < 4 ? kMaxDecodeSpan : 100);
    ASSERT_LE(batch.plan(shape_for(i)).packet.bytes().size(),
              max_step_packet_bytes(kLimits) + max_attention_bytes(shape_for(i)));
  }
}

TEST(StepPlan, StepsThatShareAGraphShareEveryAddressAndCount) {
  for (const AttentionShape& shape : {shape_for(0), shape_for(7)}) {
    std::mt19937 random(2);
    std::map<GraphKey, std::vector<size_t>> seen;
    int graphs = 0;
    for (int i = 0; i < 300; ++i) {
      RandomBatch batch(random, 1 + i % kMaxDecodeSpan);
      const StepPlan plan = batch.plan(shape);
      ASSERT_EQ(plan.rows, graph_rows(plan.live_rows, kLimits.max_rows));
      if (!plan.graph) continue;
      ++graphs;
      ASSERT_EQ(batch.attention.passes.size(), 1);
      const PlacedPass& pass = batch.attention.passes.front();
      // The pages come last, so their place covers the size of all before them.
      const std::vector<size_t> arguments = {
          plan.pages.offset,       pass.merged_rows.offset,   plan.adapter_tiles.members.offset,
          size_t(pass.item_count), size_t(pass.merged_count), size_t(plan.adapter_tiles.count)};
      ASSERT_EQ(seen.try_emplace(*plan.graph, arguments).first->second, arguments);
    }
    // Chunks of a fixed size may be too many for a graph's shape.
    EXPECT_TRUE(shape.same_bits ? graphs > 100 && graphs < 300 : graphs == 300) << graphs;
    EXPECT_LT(seen.size(), 100);
  }
}

TEST(StepPlan, GraphsPadLittleAndNeverPassTheLimit) {
  std::set<int32_t> sizes;
  for (int32_t rows = 1; rows <= kMaxGraphRows; ++rows) {
    const int32_t padded = graph_rows(rows, 8192);
    EXPECT_TRUE(rows <= padded && padded < rows + 16) << rows;
    sizes.insert(padded);
  }
  EXPECT_LT(sizes.size(), 50);
  EXPECT_EQ(graph_rows(kMaxGraphRows + 1, 8192), 0);
  EXPECT_EQ(graph_rows(9, 10), 10);
}

// How many keys each head of each row is given, counting whole chunks.
std::vector<int32_t> keys_covered(const AttentionPlan& plan, const AttentionShape& shape,
                                  const std::vector<int32_t>& keys) {
  std::vector<int32_t> covered(keys.size() * shape.group_size);
  for (const AttentionPass& pass : plan.passes) {
    const int32_t tile =
        pass.tiling == Tiling::kDecode ? kDecodeTile : prefill_tile(shape.head_size);
    for (size_t item = 0; item < pass.requests.size(); ++item) {
      const int32_t request = pass.requests[item];
      const int32_t first = pass.query_tiles[item] * tile;
      const int32_t end = std::min(first + tile, plan.request_rows[request] * shape.group_size);
      for (int32_t i = first; i < end; ++i) {
        const int32_t seen = keys[request + i / shape.group_size];
        covered[request * shape.group_size + i] +=
            pass.tiling == Tiling::kWhole
                ? seen
                : std::clamp(seen - pass.key_chunks[item] * pass.chunk_keys, 0, pass.chunk_keys);
      }
    }
  }
  return covered;
}

TEST(AttentionPlan, EveryHeadOfEveryRowGetsEachOfItsKeysOnceAndItsChunksFit) {
  std::mt19937 random(3);
  for (int i = 0; i < 60; ++i) {
    const AttentionShape shape = shape_for(i);
    const RandomBatch batch(random, i % 2 == 0 ? 2 * kMaxDecodeSpan : 300);
    std::vector<int32_t> keys;
    std::vector<int32_t> expected;
    for (const SequenceSpan& span : batch.sequences) {
      for (int32_t j = 1; j <= span.count; ++j) {
        keys.push_back(span.first_position + j);
        expected.insert(expected.end(), shape.group_size, keys.back());
      }
    }
    const AttentionPlan plan = plan_attention(batch.sequences, keys.size(), shape, false);
    ASSERT_TRUE(keys_covered(plan, shape, keys) == expected) << i;
    for (const AttentionPass& pass : plan.passes) {
      int32_t end = 0;
      for (const int32_t row : pass.merged_rows) {
        ASSERT_GE(plan.chunk_starts[row], end);
        end = plan.chunk_starts[row] + ceil_div(keys[row], pass.chunk_keys);
      }
      ASSERT_LE(end, max_pass_chunks(shape));
    }
  }
}

TEST(AttentionPlan, AShortTurnOfALongChatFillsTheCardAndALongPromptStaysWhole) {
  const AttentionShape llama{4, 128, 33, 8192, 1024, 131072};
  const auto passes = [&](int32_t first_position, int32_t count) {
    const SequenceSpan span{.count = count, .first_position = first_position};
    return plan_attention({&span, 1}, count, llama, false).passes;
  };
  EXPECT_EQ(passes(32000, 32).at(0).requests.size(), 32);
  for (const int32_t count : {9, 700, 1100, 8192}) {
    EXPECT_EQ(passes(0, count).at(0).tiling, Tiling::kWhole) << count;
  }
}

TEST(DrawPlan, SlicesFitEvenIfEveryDrawEditsEveryToken) {
  constexpr int32_t kVocabulary = 1000;
  const SamplingParams params;
  const std::vector<LogitEdit> edits(kVocabulary);
  const TokenMask mask(64, ~0U);
  const std::vector<Draw> draws(700, {.params = &params,
                                      .logprobs = 3,
                                      .grammar_mask = mask,
                                      .allowed_mask = mask,
                                      .edits = edits});
  const DrawLimits limits = draw_limits(kVocabulary, 700);
  const DrawPlan plan = plan_draws(draws, limits);
  int32_t next = 0;
  for (const DrawSlice& slice : plan.slices) {
    EXPECT_LE(slice.packet.bytes().size(), limits.slice_bytes);
    EXPECT_EQ(std::exchange(next, next + slice.count), slice.first);
  }
  EXPECT_EQ(next, 700);
  EXPECT_EQ(plan.top_starts.back(), 3 * 700);
}

TEST(ProductPlan, ThereAreTilesForTheWorstRouting) {
  for (const int32_t experts : {1, 8, 128}) {
    for (int32_t assignments = 1; assignments < 5000; assignments += 7) {
      const ExpertTiling tiling = narrow_or_wide_tiles(assignments, experts);
      // Every expert but one gets a single assignment.
      const int32_t lonely = std::min(experts - 1, assignments);
      ASSERT_GE(tiling.count, lonely + ceil_div(assignments - lonely, tiling.size));
    }
  }
}

TEST(ProductPlan, TheLoadDecidesNeitherRoundingNorAnythingWhereBitsMustStay) {
  for (int32_t count = 1; count <= 8192; ++count) {
    ASSERT_EQ(choose_method(count, {.fp8 = true}), Method::kFp8);
    ASSERT_NE(choose_method(count, {.mixed = true}), Method::kFp8);
    ASSERT_EQ(choose_method(count, {.same_bits = true}), Method::kFused);
  }
}

TEST(Budget, WhatIsLeftForKvCanBeTakenAndNoMore) {
  constexpr int64_t kChunk = 512 * kMiB;
  Budget budget(70 * kGiB, kChunk);
  ASSERT_TRUE(budget.grow_weights_to(15 * kGiB + 1));
  ASSERT_TRUE(budget.take_buffer(900 * kMiB));
  const int64_t left = budget.left_for_kv(0);
  EXPECT_EQ(left, 53 * kGiB + kChunk);
  const Result<void> too_much = budget.grow_kv_to(left + 1);
  ASSERT_FALSE(too_much);
  EXPECT_THAT(too_much.error().message, HasSubstr("--gpu-memory-utilization"));
  EXPECT_TRUE(budget.grow_kv_to(left));
}

TEST(Budget, ACardThatOthersUseIsRefusedByName) {
  EXPECT_EQ(*card_budget({80 * kGiB, 79 * kGiB}, 0.5, kAllowances),
            40 * kGiB - kAllowances.worker - kAllowances.standby);
  EXPECT_THAT(card_budget({80 * kGiB, 30 * kGiB}, 0.9, kAllowances).error().message,
              HasSubstr("only 30.0"));
  EXPECT_THAT(card_budget({80 * kGiB, 79 * kGiB}, 0.01, kAllowances).error().message,
              HasSubstr("Raise it"));
}

}  // namespace
}  // namespace relight::backend::cuda
