#include <gtest/gtest.h>

#include <utility>

#include "tests/support/checkpoint_copy.h"
#include "tests/support/results.h"
#include "tests/worker/loop/guessing.h"
#include "worker/models/drafts/draft.h"
#include "worker/models/registry.h"

namespace relight::worker {
namespace {

TEST(Drafting, EveryGuessIsTheReferencesInEveryLayout) {
  for (const DraftFixture& draft : draft_fixtures()) {
    for (const auto& [tensor_ranks, stages] : {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}}) {
      EXPECT_EQ(share_guessed_alike(draft, {.tensor_ranks = tensor_ranks, .stages = stages}), 1)
          << draft.name << " on " << tensor_ranks << " ranks in " << stages << " stages";
    }
  }
}

Result<models::Draft> survey_draft(const char* model, DraftMethod method, const char* draft,
                                   int32_t tensor_ranks = 1) {
  static checkpoint::ModelConfig config;
  config = must(models::read_model_config(fixture(model)));
  return models::Draft::survey(config, {method, fixture(draft)}, tensor_ranks);
}

TEST(Drafting, WhatCannotDraftIsRefusedByName) {
  using enum DraftMethod;
  EXPECT_TRUE(fails_with(survey_draft("tiny-llama", kMtp, "tiny-llama"),
                         "no MTP head of LlamaForCausalLM"));
  EXPECT_TRUE(fails_with(survey_draft("tiny-llama", kModel, "tiny-hybrid"), "recurrent layers"));
  EXPECT_TRUE(fails_with(survey_draft("tiny-llama", kModel, "tiny-bert"), "generates nothing"));
  EXPECT_TRUE(fails_with(survey_draft("tiny-llama", kModel, "qwen2", 3), "The draft is split"));
  EXPECT_TRUE(fails_with(survey_draft("tiny-llama", kEagle3, "eagle3"), "hidden size is 64"));
  EXPECT_TRUE(fails_with(survey_draft("granite", kEagle3, "eagle3"), "the model's 2 layers"));
}

TEST(Drafting, ACheckpointWithoutItsHeadFailsBeforeAnythingIsPacked) {
  LocalVault vault;
  models::TestRank rank({.folder = fixture("qwen3_5"), .draft = DraftMethod::kMtp}, 0, vault);
  EXPECT_TRUE(fails_with(rank.load(), "mtp.pre_fc_norm_embedding.weight is missing"));
  EXPECT_EQ(rank.backend().usage().weight_bytes, 0);
}

}  // namespace
}  // namespace relight::worker
