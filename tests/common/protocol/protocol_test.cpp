#include <gtest/gtest.h>

#include <random>

#include "common/protocol/injected_fault.h"
#include "common/protocol/messages.h"
#include "common/protocol/wire.h"
#include "tests/support/results.h"

namespace relight::protocol {
namespace {

StepPlan busy_plan() {
  const SamplingParams sampling{.temperature = 0.7F,
                                .seed = ~uint64_t{0},
                                .stop_tokens = {2},
                                .logit_bias = {{5, -1.5F}},
                                .bad_words = {{1, 2}, {}, {3}}};
  return {.epoch = 3,
          .id = uint64_t{1} << 40,
          .records = {{.slot = 1, .tokens = {7, 8, 9}, .prompt_length = 2, .sampling = sampling}},
          .checks = {{4, 16}},
          .rows = {{.slot = 1, .count = 3, .new_blocks = {4}, .grammar_mask = {0xff}}, {}},
          .allow_graphs = false};
}

StepResult busy_result() {
  const ScoredToken scored{.token = 4, .logprob = -0.5F, .rank = 2, .top = {{3, -0.1F}}};
  return {.epoch = 3,
          .id = 9,
          .damaged_blocks = {1, 2},
          .rows = {{.tokens = {scored, scored}, .embedding = {1, 2}}, {.finite = false}}};
}

TEST(Codec, MessagesSurviveTheTrip) {
  EXPECT_EQ(std::get<StepPlan>(must(decode<ToWorker>(encode(ToWorker{busy_plan()})))), busy_plan());
  EXPECT_EQ(std::get<StepResult>(must(decode<FromWorker>(encode(FromWorker{busy_result()})))),
            busy_result());
  const WorkerConfig config{.model_folder = std::string("a\0b", 3),
                            .pooling = Pooling::kMean,
                            .memory_utilization = 0.9,
                            .injected_faults = {"x", ""}};
  EXPECT_EQ(std::get<Load>(must(decode<ToWorker>(encode(ToWorker{Load{config}})))).config, config);
}

TEST(Codec, RefusesEveryTruncationAndAnyTail) {
  const std::string bytes = encode(FromWorker{busy_result()});
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(decode<FromWorker>(bytes.substr(0, size))) << size;
  }
  EXPECT_FALSE(decode<FromWorker>(bytes + '\0'));
}

TEST(Codec, RefusesValuesThatTheirTypeLacks) {
  std::string flag = encode(FromWorker{KvAttached{true}});
  flag[1] = 2;
  EXPECT_FALSE(decode<FromWorker>(flag));

  std::string kind = encode(FromWorker{Failure{{.kind = ErrorKind::kDeviceMemory}}});
  ASSERT_TRUE(decode<FromWorker>(kind));
  ++kind[1];
  EXPECT_FALSE(decode<FromWorker>(kind));

  EXPECT_FALSE(decode<FromWorker>(std::string(1, std::variant_size_v<FromWorker>)));
}

TEST(Codec, TakesNoMemoryOnALengthsWord) {
  const std::string empty = encode(FromWorker{StepResult{}});
  // A list of numbers, and then one of structures.
  constexpr size_t kFirstLength = 1 + sizeof(Epoch) + sizeof(StepId);
  for (const size_t length_at : {kFirstLength, kFirstLength + 4}) {
    EXPECT_FALSE(decode<FromWorker>(std::string(empty).replace(length_at, 4, 4, '\xff')));
  }
}

TEST(Codec, WhateverDecodesEncodesToTheSameBytes) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string bytes = encode(ToWorker{busy_plan()});
    for (int i = 0; i <= trial % 3; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    if (const Result<ToWorker> message = decode<ToWorker>(bytes)) {
      ASSERT_EQ(encode(*message), bytes);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 500);
  EXPECT_LT(accepted, 4500);
}

TEST(InjectedFault, ReadsKindAndNumber) {
  using Kind = InjectedFault::Kind;
  EXPECT_EQ(must(parse_injected_fault("crash-on-token=31337")),
            (InjectedFault{Kind::kCrashOnToken, 31337}));
  EXPECT_EQ(must(parse_injected_fault("oom-above-batch-tokens=0")),
            (InjectedFault{Kind::kOomAboveBatchTokens, 0}));
  EXPECT_EQ(must(parse_injected_fault("corrupt-kv-then-crash=5")),
            (InjectedFault{Kind::kCorruptKvThenCrash, 5}));
}

TEST(InjectedFault, ABadSpellingIsToldTheRightOnes) {
  EXPECT_TRUE(fails_with(parse_injected_fault("crash=1"), "crash-on-token, hang-on-token"));
  EXPECT_TRUE(fails_with(parse_injected_fault(""), "KIND=N"));
  for (const std::string tail : {"", "=", "=-1", "=1x", "= 1", "=99999999999999999999"}) {
    EXPECT_TRUE(fails_with(parse_injected_fault("hang-on-token" + tail), "whole number")) << tail;
  }
}

}  // namespace
}  // namespace relight::protocol
