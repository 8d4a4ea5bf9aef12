// What the engine makes of a choice's tokens: the text that it streams, and the masks that follow.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "front/deployment/served_model.h"
#include "front/intake/guide.h"
#include "front/runs/delta_writer.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

const ServedModel& tiny_model() {
  static Pins pins(std::make_shared<ipc::Estate>());
  static const ServedModel kModel =
      must(load_served_model({.model = {.model = "tests/fixtures/tiny-llama"},
                              .chat = {.reasoning_parser = "deepseek_r1"}},
                             pins));
  return kModel;
}

std::vector<Token> tokens_of(const std::string& text) {
  return must(tiny_model().tokenizer.encode(text, false));
}

std::vector<ScoredToken> scored(const std::string& text) {
  std::vector<ScoredToken> tokens;
  for (const Token token : tokens_of(text)) tokens.push_back({.token = token});
  return tokens;
}

TEST(DeltaWriter, HoldsBackWhatMayBecomeAStopString) {
  const Job job{.stop_strings = {{"XYZ"}, false}};
  DeltaWriter writer(job, tiny_model().tokenizer, tokens_of("Say: "), 3);
  writer.append(scored("12XY"), std::nullopt);
  EXPECT_EQ(writer.take().text, "12");
  writer.append(scored("3XYZ456"), std::nullopt);
  const Delta last = writer.take();
  EXPECT_EQ(last.index, 3);
  EXPECT_EQ(last.text, "XY3");
  EXPECT_EQ(last.stop_reason, StopReason("XYZ"));
  EXPECT_EQ(writer.generated(), tokens_of("12XY3XYZ").size());
}

TEST(DeltaWriter, LetsGoOfHeldTextAtTheEnd) {
  const Job job{.stop_strings = {{"XYZ"}, false}};
  DeltaWriter writer(job, tiny_model().tokenizer, {}, 0);
  writer.append(scored("1XY"), FinishReason::kLength);
  EXPECT_EQ(writer.take().text, "1XY");
}

TEST(DeltaWriter, AStopTokenIsReportedAndNotShown) {
  const Job job;
  DeltaWriter writer(job, tiny_model().tokenizer, {}, 0);
  writer.append(scored("12"), FinishReason::kStop);
  const Delta delta = writer.take();
  EXPECT_EQ(delta.text, "1");
  EXPECT_EQ(delta.stop_reason, StopReason(tokens_of("2").front()));
}

// The one token that a mask allows, or kNoToken.
Token forced_by(const TokenMask& mask) {
  std::vector<Token> allowed;
  for (Token token = 0; token < std::ssize(mask) * 32; ++token) {
    if ((mask[token / 32] >> (token % 32) & 1) != 0) allowed.push_back(token);
  }
  return allowed.size() == 1 ? allowed.front() : kNoToken;
}

TEST(Guide, ClosesReasoningWhenItsBudgetIsSpent) {
  const Reasoning reasoning{.format = {.start = "<think>", .end = "</think>"}, .token_budget = 2};
  Guide guide = must(Guide::create(tiny_model(), {}, reasoning)).begin(tokens_of("Hi <think>"));
  EXPECT_EQ(must(guide.next(kNoToken)), TokenMask());
  EXPECT_EQ(must(guide.next(tokens_of("1").front())), TokenMask());

  std::vector<Token> forced;
  TokenMask mask = must(guide.next(tokens_of("2").front()));
  for (; !mask.empty() && forced.size() < 20; mask = must(guide.next(forced.back()))) {
    forced.push_back(forced_by(mask));
  }
  EXPECT_EQ(forced, tokens_of("</think>"));
}

TEST(Guide, ForcesNothingIfThePromptClosedTheReasoning) {
  const Reasoning reasoning{.format = {.start = "<think>", .end = "</think>"}, .token_budget = 0};
  const std::vector<Token> prompt = tokens_of("<think></think>\n\n");
  EXPECT_EQ(must(must(Guide::create(tiny_model(), {}, reasoning)).begin(prompt).next(kNoToken)),
            TokenMask());
}

}  // namespace
}  // namespace relight::engine
