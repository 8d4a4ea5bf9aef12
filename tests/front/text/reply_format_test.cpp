#include "front/text/reply_format.h"

#include <gtest/gtest.h>

#include "common/base/files/file.h"
#include "front/text/json_fields.h"
#include "tests/front/text/marker_tokenizer.h"

namespace relight::text {
namespace {

class OwnFormat : public testing::Test {
 protected:
  // The first name of each parser, with a slash between.
  static std::string chosen(const Result<ReplyFormat>& result) {
    const ReplyFormat format = must(result);
    const auto first = [](std::string_view names) { return names.substr(0, names.find(' ')); };
    return fmt::format("{}/{}", format.calls != nullptr ? first(format.calls->names) : "",
                       format.reasoning ? first(format.reasoning->names) : "");
  }

  std::string of_template(const std::string& name, const ParserNames& family) const {
    const std::string source = must(read_file(kFixtures / "templates" / (name + ".jinja")));
    return chosen(choose_reply_format({}, family, tokenizer, source));
  }

  const Tokenizer tokenizer = tokenizer_with(every_marker());
};

TEST_F(OwnFormat, TheTemplateTellsApartModelsOfOneClass) {
  const ParserNames qwen{"hermes", "qwen3"};
  EXPECT_EQ(of_template("qwen3", qwen), "hermes/qwen3");
  EXPECT_EQ(of_template("qwen3_coder", qwen), "qwen3_coder/qwen3");
  EXPECT_EQ(of_template("qwen3_5_think", {"qwen3_coder", "nemotron_v3"}),
            "qwen3_coder/nemotron_v3");
  EXPECT_EQ(of_template("granite3_1", {"granite4"}), "granite/");
  EXPECT_EQ(of_template("mistral_v3", {"mistral"}), "mistral/");
  EXPECT_EQ(of_template("smollm2", {}), "/");
}

TEST_F(OwnFormat, IsWhatHfAsksForAndMustThenBeKnown) {
  EXPECT_EQ(chosen(choose_reply_format({"hf", "hf"}, {"gemma4", "gemma4"}, tokenizer, "")),
            "gemma4/gemma4");
  EXPECT_TRUE(fails_with(choose_reply_format({"hf"}, {}, tokenizer, ""), "--tool-call-parser hf"));
  EXPECT_TRUE(fails_with(choose_reply_format({"hf", "hf"}, {"hermes"}, tokenizer, ""),
                         "--reasoning-parser hf"));
}

// A template holds the markers that it renders.
TEST_F(OwnFormat, EachRenderedReplyShowsItsOwnFormat) {
  const json::object fixture = must(read_json_object(kFixtures / "replies.json"));
  for (const auto& [name, model] : fixture.at("models").as_object()) {
    // Llama's calls have no marker, and so only its family can tell.
    const ParserNames family{"llama3_json"};
    const ReplyFormat format =
        must(choose_reply_format({}, family, tokenizer, model.at("plain_calls").as_string()));
    EXPECT_EQ(format.calls, must(find_tool_format(model.at("tool_parser").as_string()))) << name;
  }
}

TEST_F(OwnFormat, NeedsItsTokenAndReasonsOnlyWhereMarked) {
  const ParserNames family{"hermes", "deepseek_r1"};
  EXPECT_EQ(chosen(choose_reply_format({}, family, tokenizer_with({}), "<tool_call><think>")), "/");
  const ReplyFormat own = must(choose_reply_format({}, family, tokenizer, ""));
  EXPECT_EQ(own.reasoning->opening, Opening::kIfMarked);
  EXPECT_EQ(own.special_tokens(tokenizer).size(), 4);
  const ReplyFormat named = must(choose_reply_format({"", "deepseek_r1"}, family, tokenizer, ""));
  EXPECT_EQ(named.reasoning->opening, Opening::kPresumed);
}

TEST_F(OwnFormat, FlagsWinAndHarmonyIsOneFormat) {
  const auto with = [&](const ParserNames& flags, const ParserNames& family) {
    return choose_reply_format(flags, family, tokenizer, "");
  };
  const ParserNames harmony{"openai", "openai_gptoss"};
  EXPECT_EQ(chosen(with({"none", "none"}, {"hermes", "qwen3"})), "/");
  EXPECT_EQ(chosen(with({"mistral"}, {"hermes", "qwen3"})), "mistral/qwen3");
  EXPECT_EQ(chosen(with({"openai"}, {"hermes", "qwen3"})), "openai/openai_gptoss");
  EXPECT_EQ(chosen(with({"", "openai_gptoss"}, {})), "openai/openai_gptoss");
  EXPECT_EQ(chosen(with({"none"}, harmony)), "/openai_gptoss");
  EXPECT_EQ(chosen(with({"hermes"}, harmony)), "hermes/");
  EXPECT_EQ(chosen(with({"", "none"}, harmony)), "/");
  EXPECT_TRUE(fails_with(with({"openai", "qwen3"}, {}), "different kinds"));
  EXPECT_TRUE(fails_with(with({"hermez"}, {}), "hermes, kimi_k2"));
  EXPECT_TRUE(fails_with(with({"", "r1"}, {}), "deepseek_r1, deepseek_v3"));
}

TEST_F(OwnFormat, AReasoningConfigMayAddAPhraseToTheEnd) {
  ReplyFormat format = must(choose_reply_format({"", "qwen3"}, {}, tokenizer, ""));
  must(configure_reasoning(format, "<think>", "Time is up.</think>\n"));
  EXPECT_EQ(format.forced_end, "Time is up.</think>");
  EXPECT_TRUE(fails_with(configure_reasoning(format, "[THINK]", ""), "reasoning_start_str"));
  EXPECT_TRUE(fails_with(configure_reasoning(format, "", "Stop."), "reasoning_end_str"));
  format = {};
  EXPECT_TRUE(fails_with(configure_reasoning(format, "<think>", ""), "--reasoning-parser"));
}

}  // namespace
}  // namespace relight::text
