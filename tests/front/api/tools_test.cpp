#include "tests/front/api/fixture.h"

namespace relight::api {
namespace {

class ToolsAndReasoning : public ApiTest {
 protected:
  json::value chat(std::string_view more, bool strict = false) {
    return post("/v1/chat/completions",
                fmt::format("{{'messages':[{{'role':'assistant','tool_calls':[{{}},{{}}]}}],"
                            "'tools':[{{'function':{{'name':'f','strict':{}}}}}],{}}}",
                            strict, more));
  }

  // Empty if the last request had none.
  std::string grammar() const {
    return engine.last_request().constraint.value_or(text::Constraint()).source;
  }
};

TEST_F(ToolsAndReasoning, HarmonyIsReadInEveryDialect) {
  engine.set_parsers({"openai"});
  engine.set_script({.text = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
                             "<|channel|>commentary<|message|>So<|end|><|start|>assistant"
                             "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}",
                     .chat_prompt = "<|end|><|start|>assistant"});
  EXPECT_TRUE(holds(chat("'seed':1"), R"({'choices':[{'finish_reason':'tool_calls','message':{
      'reasoning':'Hm','content':'So','tool_calls':[{'function':{'name':'f','arguments':'{}'}}]}}]})"_json));
  EXPECT_TRUE(holds(
      post("/v1/responses", "{'input':'Hi','tools':[{'type':'function','name':'f'}]}"),
      R"({'output':[{'type':'reasoning','content':[{'text':'Hm'}]},{'content':[{'text':'So'}]},
                          {'type':'function_call','name':'f','arguments':'{}'}]})"_json));
  EXPECT_TRUE(holds(post("/v1/messages", R"({'messages':[{'role':'user','content':'Hi'}],
                             'model':'alias','max_tokens':9,
                             'tools':[{'name':'f','input_schema':{}}]})"),
                    R"({'stop_reason':'tool_use','content':[{'thinking':'Hm'},{'text':'So'},
                                                            {'name':'f','input':{}}]})"_json));
}

TEST_F(ToolsAndReasoning, KimisCallsAreNumberedThroughTheConversation) {
  engine.set_parsers({"kimi_k2"});
  engine.set_script({.text = "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
                             "<|tool_call_argument_begin|>{}"});
  EXPECT_TRUE(holds(chat("'seed':1"),
                    "{'choices':[{'message':{'tool_calls':[{'id':'functions.f:2'}]}}]}"_json));
}

TEST_F(ToolsAndReasoning, AutoNeedsAGrammarOnlyForStrictnessOrAFormat) {
  use_parsers();
  chat("'parallel_tool_calls':false");
  EXPECT_EQ(grammar(), "");
  for (const bool strict : {true, false}) {
    chat(strict ? "'seed':1" : "'response_format':{'type':'json_object'}", strict);
    EXPECT_NE(grammar().find("<tool_call>"), std::string::npos);
    EXPECT_EQ(engine.last_request().reasoning->format.implicit_end, "<tool_call>");
  }
  chat("'guided_regex':'a+'", /*strict=*/true);
  EXPECT_EQ(grammar(), "a+");
  EXPECT_EQ(engine.last_request().reasoning->format.implicit_end, "");

  settings.chat.tool_strict_level = options::ToolStrictLevel::kFunction;
  chat("'seed':1");
  EXPECT_NE(grammar(), "");
  settings.chat.enable_auto_tool_choice = false;
  EXPECT_TRUE(holds(chat("'seed':1"), "{'error':{'param':'tool_choice'}}"_json));
}

TEST_F(ToolsAndReasoning, SwitchesAndPromptsDecideWhetherThereIsReasoning) {
  const auto message = [&](std::string_view variables) {
    const std::string more = fmt::format("'chat_template_kwargs':{{{}}}", variables);
    return chat(more).at("choices").at(0).at("message");
  };
  engine.set_parsers({"hermes", "deepseek_v3"});
  EXPECT_TRUE(holds(message(""), "{'content':'Hello','reasoning':null}"_json));
  EXPECT_TRUE(holds(message("'thinking':true"), "{'content':null,'reasoning':'Hello'}"_json));
  engine.set_script({.chat_prompt = "<think>\n"});
  EXPECT_TRUE(holds(message("'thinking':false"), "{'content':null,'reasoning':'Hello'}"_json));
  EXPECT_TRUE(holds(message("'force_nonempty_content':true"),
                    "{'content':'Hello','reasoning':'Hello'}"_json));
}

}  // namespace
}  // namespace relight::api
