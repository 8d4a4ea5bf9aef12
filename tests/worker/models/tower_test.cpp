#include <gtest/gtest.h>

#include "tests/support/checkpoint_copy.h"
#include "tests/worker/models/sight.h"

namespace relight::models {
namespace {

TEST(Towers, EachMatchesTransformersAloneAndSharded) {
  for (const char* name : kSeeingFixtures) {
    EXPECT_LT(seeing_error({.folder = fixture(name)}), 2e-4) << name;
    EXPECT_LT(seeing_error({.folder = fixture(name), .tensor_ranks = 2}), 2e-4) << name;
    EXPECT_LT(seeing_error({.folder = fixture(name), .dtype = DType::kF16}), 0.05) << name;
  }
  EXPECT_LT(seeing_error({.folder = fixture("seeing-qwen3-vl"), .stages = 3}), 2e-4);
}

TEST(Towers, NoBitDependsOnPausesOtherViewsOrWhoPackedTheWeights) {
  for (const char* name : kSeeingFixtures) {
    const Deployment deployment{.folder = fixture(name), .dtype = DType::kBF16};
    LocalVault vault;
    TestTower first(deployment, vault);
    const int32_t stages = first->shape().stages;
    const std::vector<float> calm = first.look(stages)->embeddings;

    TestTower replacement(deployment, vault);
    const std::shared_ptr<Sight> sight = replacement.look(1);
    for (int32_t stage = 2; stage <= stages; ++stage) {
      EXPECT_NE(replacement.look(stage, /*shade=*/9)->embeddings, calm) << name;
      must(replacement->advance(sight, stage, {}));
    }
    EXPECT_EQ(sight->embeddings, calm) << name;
  }
}

}  // namespace
}  // namespace relight::models
