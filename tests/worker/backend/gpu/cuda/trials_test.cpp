// What start-up does about a card or a library that misbehaves, as only the stand-in can be made
// to.

#include <gmock/gmock.h>

#include "tests/support/results.h"
#include "tests/worker/backend/gpu/cuda/cases.h"
#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"

namespace relight::backend::test {
namespace {

using stand_in::Quirk;
using testing::HasSubstr;
using testing::Not;

class Trial : public testing::Test {
 protected:
  Trial() {
    trials_may_fail = true;
    testing::internal::CaptureStderr();
  }
  ~Trial() override {
    trials_may_fail = false;
    stand_in::quirk = Quirk::kNone;
    testing::internal::GetCapturedStderr();
  }

  static std::string take_log() {
    std::string log = testing::internal::GetCapturedStderr();
    testing::internal::CaptureStderr();
    return log;
  }

  static bool uses_hopper(FunctionRef<void()> work) {
    const int before = stand_in::hopper_launches;
    work();
    return stand_in::hopper_launches > before;
  }

  // How many of Hopper's three kernels are used. The results must be right with or without.
  int hopper_kernels_used() {
    AttentionCase attention(target, {.heads = 1, .kv_heads = 1, .head_size = 128, .window = 30},
                            20);
    LinearCase product(target, {"int4", Encoding::kInt4, 128}, 16, rows);
    MixtureCase mixture(target, {},
                        {.experts = 3, .top_k = 2, .hidden = 16, .wide = 16, .rows = 30});
    int used = 0;
    used += uses_hopper([&] { attention.expect_right({20}); });
    used +=
        uses_hopper([&] { EXPECT_TRUE(is_near(product.run(130), product.expected(rows), 0.005)); });
    used += uses_hopper([&] { EXPECT_TRUE(is_near(mixture.run(30), mixture.expected(), 0.01)); });
    return used;
  }

  const AsHopper hopper;
  const Target target = targets().at(1);
  const Table rows = Random(1).table(130, 256);
};

TEST_F(Trial, KernelsThatPassAreUsed) {
  EXPECT_EQ(hopper_kernels_used(), 3);
  EXPECT_THAT(take_log(), Not(HasSubstr("failed")));
}

TEST_F(Trial, KernelsThatFailAreNamedAndReplacedByPlainOnes) {
  stand_in::quirk = Quirk::kWrongSums;
  EXPECT_EQ(hopper_kernels_used(), 0);
  LinearCase fp8(target, {"fp8", Encoding::kFp8}, 16, rows);
  EXPECT_TRUE(is_near(fp8.run(130), fp8.expected(rows), 0.005));
  const std::string log = take_log();
  for (const char* what :
       {"with a window of 30 failed", "by 256 in groups of 128 failed",
        "3 experts of 32 by 16 failed", "an FP8 matrix of 16 by 256 failed", "should be"}) {
    EXPECT_THAT(log, HasSubstr(what));
  }
}

TEST_F(Trial, UsersMayRefuseKernelsByName) {
  const Variable plain("RELIGHT_CUDA_PLAIN", "attention, int4");
  EXPECT_EQ(hopper_kernels_used(), 1);
  const Variable misspelt("RELIGHT_CUDA_PLAIN", "atention");
  LocalVault vault;
  Progress progress{};
  EXPECT_TRUE(fails_with(target.open(1)->make_backend({.memory_budget = kGiB}, {vault, progress}),
                         "has 'atention'"));
}

TEST_F(Trial, ALaterWorkerRepeatsNoneAndChoosesAsTheFirstDid) {
  LocalVault vault;
  const Form form{"int4", Encoding::kInt4, 128};
  stand_in::quirk = Quirk::kWrongSums;
  const Table first = LinearCase(target, form, 16, rows, &vault).run(130);
  stand_in::quirk = Quirk::kNone;
  EXPECT_FALSE(uses_hopper(
      [&] { EXPECT_TRUE(LinearCase(target, form, 16, rows, &vault).run(130) == first); }));
}

TEST_F(Trial, AnOldCublasStillMultipliesInFp8WhereItCan) {
  const Form form{"fp8", Encoding::kFp8};
  const Table scaled_by_cublas = LinearCase(target, form, 16, rows).run(9);
  stand_in::quirk = Quirk::kOldCublas;
  EXPECT_TRUE(is_near(LinearCase(target, form, 16, rows).run(9), scaled_by_cublas, 0.02));
  EXPECT_THAT(take_log(), HasSubstr("cuBLASLt 12.9's scales for rows failed"));
}

TEST_F(Trial, TheSameBitsNeedTheModeAndSurviveAnUnsteadyCublas) {
  const auto ignores_the_batch = [&](const Target& mode) {
    LinearCase product(mode, {}, 256, first_rows(rows, 40));
    const Table all = product.run(40);
    return product.run(14) == first_rows(all, 14) && product.run(38) == first_rows(all, 38);
  };
  EXPECT_FALSE(ignores_the_batch(target));
  EXPECT_TRUE(ignores_the_batch(targets().at(2)));
  EXPECT_EQ(take_log(), "");
  stand_in::quirk = Quirk::kUnsteadyCublas;
  EXPECT_TRUE(ignores_the_batch(targets().at(2)));
  EXPECT_THAT(take_log(), HasSubstr("no way to the same bits"));
}

}  // namespace
}  // namespace relight::backend::test
