// Every expected token is mistral-common's, or tiktoken's. See tests/fixtures/make/mistral.py.

#include <gtest/gtest.h>

#include "front/text/json_fields.h"
#include "front/text/mistral/prompts.h"
#include "tests/support/checkpoint_copy.h"

namespace relight::text {
namespace {

std::vector<Token> listed_tokens(const json::value& array) {
  std::vector<Token> tokens;
  for (const json::value& token : array.as_array()) tokens.push_back(token.to_number<Token>());
  return tokens;
}

void expect_mistral_commons_tokens(const std::filesystem::path& folder, std::string_view version) {
  SCOPED_TRACE(version);
  const json::object record = must(read_json_object(folder / "prompts.json"));
  const json::value& expected = record.at("versions").at(version);
  const Tokenizer tokenizer = must(Tokenizer::load(folder));
  for (size_t i = 0; i < record.at("texts").as_array().size(); ++i) {
    const std::string_view text = record.at("texts").at(i).as_string();
    const std::vector<Token> tokens = must(tokenizer.encode(text, true));
    EXPECT_EQ(tokens, listed_tokens(expected.at("texts").at(i))) << text;
    EXPECT_EQ(tokenizer.decode(std::span(tokens).subspan(1), true), text);
  }
  const MistralPrompts prompts(tokenizer, {});
  int compared = 0;
  for (size_t i = 0; i < record.at("chats").as_array().size(); ++i) {
    const json::value& given = record.at("chats").at(i);
    if (expected.at("chats").at(i).is_null()) continue;
    Chat chat{.continue_final_message = bool_or(field(given, "continue_final_message"), false)};
    chat.messages = given.at("messages").as_array();
    chat.tools = array_or_empty(field(given, "tools"));
    chat.template_kwargs["reasoning_effort"] = field(given, "reasoning_effort");
    const SeparatedPrompt prompt = must(prompts.build(chat));
    const std::vector<Token> wanted = listed_tokens(expected.at("chats").at(i));
    EXPECT_EQ(must(prompt.encode(tokenizer, prompt.text)), wanted)
        << prompt.text << "\n"
        << tokenizer.decode(wanted, false);
    ++compared;
  }
  EXPECT_GE(compared, version == "v1" ? 5 : 6);  // Version 1 has no tools.
}

TEST(MistralFiles, EveryVersionOfTekkenGivesMistralCommonsTokens) {
  for (const char* version : {"v3", "v7", "v11", "v13", "v15"}) {
    const CheckpointCopy copy("native-ministral");
    json::object file = must(read_json_object(copy.path() / "tekken.json"));
    file["config"].as_object()["version"] = version;
    if (version != std::string_view("v15")) file.erase("model_settings_builder");
    if (version == std::string_view("v3")) file.erase("special_tokens");
    copy.write("tekken.json", to_json(file));
    expect_mistral_commons_tokens(copy.path(), version);
  }
}

TEST(MistralFiles, SoDoesSentencePiece) {
  for (const auto& [version, name] : {std::pair{"v1", "tokenizer.model"},
                                      {"v1", "tokenizer.model.v1"},
                                      {"v2", "tokenizer.model.v2"},
                                      {"v3", "tokenizer.model.v3"}}) {
    const CheckpointCopy copy("native-mixtral");
    std::filesystem::rename(copy.path() / "tokenizer.model.v3", copy.path() / name);
    expect_mistral_commons_tokens(copy.path(), version);
  }
}

TEST(MistralFiles, ThatAreDamagedFailByName) {
  const CheckpointCopy tekken("native-ministral");
  tekken.edit("tekken.json", R"({"vocab": []})");
  EXPECT_TRUE(fails_with(Tokenizer::load(tekken.path()), "do not fit its vocab"));
  tekken.edit("tekken.json", R"({"config": {"version": "v99"}})");
  EXPECT_TRUE(fails_with(Tokenizer::load(tekken.path()), "v99"));

  const CheckpointCopy pieces("native-mixtral");
  const std::string model = must(read_file(pieces.path() / "tokenizer.model.v3"));
  for (size_t size = 0; size < model.size() / 2; size += 97) {
    pieces.write("tokenizer.model.v3", model.substr(0, size));
    EXPECT_TRUE(fails_with(Tokenizer::load(pieces.path()), "tokenizer.model.v3")) << size;
  }
}

TEST(MistralFiles, AnEffortThatTheModelLacksIsRefusedUnlessItCameInAnotherDialect) {
  const MistralPrompts prompts(must(Tokenizer::load(fixture("native-ministral"))), {});
  Chat chat;
  chat.messages.push_back(json::object{{"role", "user"}, {"content", "a"}});
  chat.template_kwargs["reasoning_effort"] = "low";
  EXPECT_TRUE(fails_with(prompts.build(chat), R"(["none","high"])"));
  chat.translated = true;
  EXPECT_NE(must(prompts.build(chat)).text.find(R"("high")"), std::string::npos);
}

TEST(KimiVocabulary, GivesTiktokensTokens) {
  const json::object record = must(read_json_object(fixture("native-ministral") / "prompts.json"));
  const json::object tekken = must(read_json_object(fixture("native-ministral") / "tekken.json"));
  std::string lines;
  for (const json::value& token : tekken.at("vocab").as_array()) {
    lines += fmt::format("{} {}\n", string_or_empty(token.at("token_bytes")),
                         token.at("rank").as_int64());
  }
  const TempFolder folder;
  folder.write("tiktoken.model", lines);
  EXPECT_TRUE(fails_with(Tokenizer::load(folder.path()), "needs its own code"));
  folder.write("tokenizer_config.json",
               R"({"tokenizer_class": "TikTokenTokenizer", "eos_token": "[INST]",
      "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", null]},
      "added_tokens_decoder": {"386": {"content": "[INST]", "special": true}}})");
  const Tokenizer tokenizer = must(Tokenizer::load(folder.path()));
  EXPECT_EQ(tokenizer.eos(), 386);
  for (size_t i = 0; i < record.at("texts").as_array().size(); ++i) {
    EXPECT_EQ(must(tokenizer.encode(record.at("texts").at(i).as_string(), true)),
              listed_tokens(record.at("kimi").at(i)));
  }
}

}  // namespace
}  // namespace relight::text
