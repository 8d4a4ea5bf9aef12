#include "common/checkpoint/adapter.h"

#include <gtest/gtest.h>

#include "common/checkpoint/configs/module_pattern.h"
#include "tests/support/checkpoint_copy.h"

namespace relight::checkpoint {
namespace {

Result<Adapter> adapter_with(std::string_view changes, int32_t max_rank = 16) {
  const CheckpointCopy copy("tiny-lora-a");
  copy.edit("adapter_config.json", changes);
  return read_adapter(copy.path(), max_rank);
}

Result<Adapter> adapter_with_pattern(const std::string& pattern) {
  return adapter_with(to_json(json::object{{"alpha_pattern", json::object{{pattern, 2}}}}));
}

TEST(Adapter, RefusesByNameEveryOptionThatIsNotKnownToBePlain) {
  for (const char* key : {"use_dora", "lora_bias", "target_parameters", "layer_replication",
                          "kasa_config", "megatron_config", "alora_invocation_tokens", "use_qalora",
                          "use_bdlora", "arrow_config", "of_a_later_peft"}) {
    EXPECT_TRUE(fails_with(adapter_with(fmt::format(R"({{"{}": true}})", key)), key));
    EXPECT_TRUE(adapter_with(fmt::format(R"({{"{}": null}})", key))) << key;
  }
  EXPECT_TRUE(fails_with(adapter_with(R"({"bias": "all"})"), "bias"));
  EXPECT_TRUE(fails_with(adapter_with(R"({"peft_type": "IA3"})"), "IA3"));
  EXPECT_TRUE(fails_with(adapter_with("{}", 2), "--max-lora-rank is 2"));
  const CheckpointCopy copy("tiny-lora-a");
  std::filesystem::remove(copy.path() / kAdapterWeightsFile);
  EXPECT_TRUE(fails_with(read_adapter(copy.path(), 16), kAdapterWeightsFile));
}

TEST(Adapter, TakesOnlyInitialisationsThatLeaveTheBaseWeights) {
  const auto initialised = [](const char* method) {
    return adapter_with(fmt::format(R"({{"init_lora_weights": "{}"}})", method));
  };
  for (const char* method : {"pissa", "pissa_niter_4", "OLoRA", "corda_ipm", "astra", "loftq",
                             "lora_ga", "unheard_of"}) {
    EXPECT_TRUE(fails_with(initialised(method), method));
  }
  for (const char* method : {"gaussian", "eva", "orthogonal", "mica", "nora"}) {
    EXPECT_TRUE(initialised(method)) << method;
  }
}

TEST(ModulePattern, MatchesWhatPeftDoes) {
  const json::object record = must(read_json_object(fixture("lora-patterns") / "expected.json"));
  const json::array& names = record.at("names").as_array();
  ASSERT_GT(record.at("matches").as_object().size(), 300);
  for (const auto& entry : record.at("matches").as_object()) {
    int64_t steps = 10'000'000;
    const Result<ModulePattern> pattern = ModulePattern::parse(entry.key(), steps);
    ASSERT_TRUE(pattern) << entry.key() << ": " << pattern.error().message;
    std::string matches;
    for (const json::value& name : names)
      matches += pattern->matches(name.as_string(), steps) ? '1' : '0';
    EXPECT_EQ(matches, entry.value().as_string()) << entry.key();
  }
}

TEST(ModulePattern, AHostileOneIsMatchedOrRefusedWithinItsSteps) {
  const auto times = [](std::string_view text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
  };
  for (const char* harmless : {"(.*)*(.*)*(.+)+x", "(a?){2000000000}b", "(.{0,99999999999})*!"}) {
    EXPECT_TRUE(adapter_with_pattern(harmless)) << harmless;
  }
  EXPECT_TRUE(fails_with(adapter_with_pattern(times("(", 100'000)), "nest too deeply"));
  EXPECT_TRUE(fails_with(adapter_with_pattern(times("a", 2'000'000)), "too long"));
  for (const char* wrong :
       {"(", ")", "[a", "a**", "*", "a\\", "(a)\\1", "(?i)a", "a{3,2}", "[z-a]"}) {
    EXPECT_TRUE(fails_with(adapter_with_pattern(wrong), "regular expression")) << wrong;
  }
  int64_t steps = 100'000;
  const ModulePattern endless =
      must(ModulePattern::parse(times("(", 20) + ".?" + times("){99}", 20), steps));
  endless.matches("model.layers.0.self_attn.q_proj", steps);
  EXPECT_LT(steps, 0);
  EXPECT_GT(steps, -100'000);
}

}  // namespace
}  // namespace relight::checkpoint
