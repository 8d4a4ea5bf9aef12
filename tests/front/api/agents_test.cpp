// What coding agents really send, through the chat templates of the models that they are used with.

#include <algorithm>
#include <filesystem>

#include "front/text/chat_template.h"
#include "tests/front/api/fixture.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::api {
namespace {

const std::filesystem::path kAgentFixtures = "tests/front/api/fixtures";

std::string undated(std::string prompt) {
  constexpr std::string_view kLabel = "Current date: ";
  if (const size_t at = prompt.find(kLabel); at != std::string::npos) {
    prompt.erase(at + kLabel.size(), std::string_view("2000-01-01").size());
  }
  return prompt;
}

class Agents : public ApiTest {
 protected:
  Agents() { use_parsers(); }

  text::ChatTemplate template_of(std::string_view family) const {
    return must(text::ChatTemplate::load(
        empty_.path(), engine.tokenizer(),
        {.path_or_source = kAgentFixtures / fmt::format("templates/{}.jinja", family),
         .default_kwargs = {{"bos_token", "<s>"}, {"eos_token", "</s>"}}}));
  }

  // One for each request of the agent's conversation.
  std::vector<text::Chat> chats_of(std::string_view agent) {
    json::object file =
        must(read_json_object(kAgentFixtures / fmt::format("agents/{}.json", agent)));
    std::vector<text::Chat> chats;
    for (json::value& request : file.at("requests").as_array()) {
      request.at("model") = "alias";
      const Response response =
          call("POST", file.at("path").as_string(), {.body = to_json(request)});
      EXPECT_EQ(response.status, 200) << response.body;
      chats.push_back(last_chat());
    }
    return chats;
  }

  const json::object expected = must(read_json_object(kAgentFixtures / "prompts.json"));

 private:
  TempFolder empty_;
};

TEST_F(Agents, PromptsAreThoseOfTransformers) {
  ASSERT_GE(expected.size(), 12);
  for (const auto& [family, prompts] : expected) {
    const text::ChatTemplate chat_template = template_of(family);
    for (const auto& [agent, prompt] : prompts.as_object()) {
      EXPECT_EQ(undated(must(chat_template.render(chats_of(agent).back()))),
                std::string(prompt.as_string()))
          << family << ": " << agent;
    }
  }
}

TEST_F(Agents, EachPromptStartsAsTheLastDidUpToTheModelsFirstWords) {
  for (const char* agent :
       {"codex", "codex_as_gpt_5", "codex_as_gpt_6", "claude_code", "claude_code_search"}) {
    const std::vector<text::Chat> chats = chats_of(agent);
    for (const auto& [family, prompts] : expected) {
      const text::ChatTemplate chat_template = template_of(family);
      const std::string first = undated(must(chat_template.render(chats.front())));
      const size_t question = first.find("Read note.txt");
      const size_t environment = first.find("The environment.");
      ASSERT_LT(std::max(question, environment), first.size());
      for (const text::Chat& chat : chats) {
        EXPECT_TRUE(undated(must(chat_template.render(chat)))
                        .starts_with(first.substr(0, std::max(question, environment) + 10)))
            << family << ": " << agent;
      }
    }
  }
}

TEST_F(Agents, AToolThatASearchFindsIsShownInItsResult) {
  const text::Chat chat = chats_of("claude_code_search").back();
  for (const auto& [family, prompts] : expected) {
    const std::string prompt = must(template_of(family).render(chat));
    EXPECT_NE(prompt.find("parameters", prompt.find("select:WebFetch")), std::string::npos)
        << family;
    EXPECT_EQ(prompt.find("DeferredToolPlaceholder"), std::string::npos) << family;
  }
}

TEST_F(Agents, HarmonyKeepsEveryCallOfATurnAndHasThreeEfforts) {
  const text::ChatTemplate harmony = template_of("gpt_oss");
  post("/v1/messages", R"({'model':'alias','max_tokens':9,'thinking':{'type':'disabled'},
      'tools':[{'name':'f','input_schema':{}}],'messages':[{'role':'user','content':'Hi'},
      {'role':'assistant','content':[{'type':'thinking','thinking':'Hm'},{'type':'text','text':'So'},
          {'type':'tool_use','id':'1','name':'f'},{'type':'tool_use','id':'2','name':'g'}]},
      {'role':'user','content':[{'type':'tool_result','tool_use_id':'2','content':'G'},
                                {'type':'tool_result','tool_use_id':'1','content':'F'}]}]})");
  const std::string prompt = must(harmony.render(last_chat()));
  EXPECT_NE(prompt.find("Reasoning: low\n"), std::string::npos);
  EXPECT_EQ(prompt.substr(prompt.find("Hi<|end|>")),
            "Hi<|end|><|start|>assistant<|channel|>analysis<|message|>Hm\n\nSo<|end|>"
            "<|start|>assistant to=functions.f<|channel|>commentary json<|message|>{}<|call|>"
            "<|start|>functions.f to=assistant<|channel|>commentary<|message|>\"F\"<|end|>"
            "<|start|>assistant to=functions.g<|channel|>commentary json<|message|>{}<|call|>"
            "<|start|>functions.g to=assistant<|channel|>commentary<|message|>\"G\"<|end|>"
            "<|start|>assistant");

  post("/v1/chat/completions", R"({'reasoning_effort':'max','messages':[
      {'role':'user','content':'Hi'},{'role':'developer','content':'Be brief.'}]})");
  text::Chat chat = last_chat();
  EXPECT_EQ(harmony.render(chat).error().param, "reasoning_effort");
  chat.template_kwargs.clear();
  EXPECT_NE(must(harmony.render(chat)).find("Be brief."), std::string::npos);
}

}  // namespace
}  // namespace relight::api
