#include <gmock/gmock.h>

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
const AttentionShape kShape{20, 128, 33};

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

  StepPlan plan() {
    const Batch batch{tokens, sequences};
    return plan_step(batch, kLimits, kAdapters,
                     [&](StepPlan& plan) { attention = place_attention(plan, batch, kShape); });
  }

  PlacedAttention attention;
  std::vector<int32_t> blocks;
  std::vector<Token> tokens;
  std::vector<SequenceSpan> sequences;
};

TEST(StepPlan, EveryPacketFitsTheBufferReservedAtStartUp) {
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    RandomBatch batch(random, i % 2 == 0 ? kMaxDecodeSpan : 100);
    ASSERT_LE(batch.plan().packet.bytes().size(),
              max_step_packet_bytes(kLimits) + max_attention_bytes(kLimits.max_rows, kShape));
  }
}

TEST(StepPlan, StepsThatShareAGraphShareEveryAddressAndCount) {
  std::mt19937 random(2);
  std::map<GraphKey, std::vector<size_t>> seen;
  for (int i = 0; i < 300; ++i) {
    RandomBatch batch(random, 1 + i % kMaxDecodeSpan);
    const StepPlan plan = batch.plan();
    ASSERT_TRUE(plan.graph);
    // The pages come last, so their place covers the size of all before them.
    const std::vector<size_t> arguments = {plan.pages.offset,
                                           batch.attention.chunk_starts.offset,
                                           plan.adapter_tiles.members.offset,
                                           size_t(plan.rows),
                                           size_t(batch.attention.prefill.count),
                                           size_t(batch.attention.decode.count),
                                           size_t(plan.adapter_tiles.count)};
    ASSERT_EQ(seen.try_emplace(*plan.graph, arguments).first->second, arguments);
  }
  EXPECT_LT(seen.size(), 100);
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

TEST(AttentionPlan, ChunksCoverEveryKeyOfEveryDecodedRow) {
  std::mt19937 random(3);
  const AttentionShape shape = kShape;
  for (int i = 0; i < 100; ++i) {
    const RandomBatch batch(random, 2 * kMaxDecodeSpan);
    const int32_t rows = batch.tokens.size();
    const AttentionPlan plan = plan_attention(batch.sequences, rows, shape, false);
    int32_t decoded = 0;
    for (const SequenceSpan& span : batch.sequences) {
      for (int32_t j = 0; j < span.count; ++j) {
        const int32_t row = span.first_row + j;
        const int32_t keys = span.count <= kMaxDecodeSpan ? span.first_position + j + 1 : 0;
        const int32_t chunks = ceil_div(keys, plan.chunk_keys);
        ASSERT_EQ(plan.chunk_starts[row + 1] - plan.chunk_starts[row], chunks);
        ASSERT_EQ(std::ranges::count(plan.decode.rows, row),
                  chunks * ceil_div(shape.group_size, kDecodeTile));
        decoded += keys > 0 ? 1 : 0;
      }
    }
    ASSERT_LE(plan.chunk_starts.back(), max_chunks(decoded, shape));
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

TEST(ProductPlan, Fp8InputsNeedACardAndAScaleForEachRow) {
  Matrix matrix{.rows = 4096, .columns = 4096, .group_size = 4096, .encoding = Encoding::kFp8};
  EXPECT_EQ(choose_method(matrix, 1, true), Method::kFused);
  EXPECT_EQ(choose_method(matrix, 2048, true), Method::kFp8);
  EXPECT_EQ(choose_method(matrix, 2048, false), Method::kExpanded);
  matrix.group_size = 128;
  EXPECT_EQ(choose_method(matrix, 2048, true), Method::kExpanded);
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
