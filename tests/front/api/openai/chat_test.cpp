#include "tests/front/api/fixture.h"

namespace relight::api {
namespace {

using Chat = ApiTest;
constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr const char* kTools =
    "'tools':[{'type':'function','function':{'name':'f','parameters':{'type':'object'}}}]";
constexpr const char* kThoughtAndTwoCalls =
    R"(<think>Hm</think>So<tool_call>{"name":"f","arguments":{"a":1}}</tool_call>)"
    R"(<tool_call>{"name":"f","arguments":{"a":2}}</tool_call>)";

std::string hello(std::string_view more = "'user':''", std::string_view yet_more = "'seed':1") {
  return fmt::format("{{'messages':[{{'role':'user','content':'Hi'}}],{},{}}}", more, yet_more);
}

// What a client makes of a stream.
json::value assemble(const json::array& events) {
  std::string content;
  std::string reasoning;
  json::array calls;
  json::value finish;
  for (const json::value& event : events) {
    if (event == "[DONE]") break;
    const json::value& choice = event.at("choices").at(0);
    const json::object& delta = choice.at("delta").as_object();
    if (delta.contains("content")) content += delta.at("content").as_string();
    if (delta.contains("reasoning")) reasoning += delta.at("reasoning").as_string();
    finish = choice.at("finish_reason");
    if (!delta.contains("tool_calls")) continue;
    for (const json::value& call : delta.at("tool_calls").as_array()) {
      if (call.as_object().contains("id")) {
        calls.push_back(json::object{{"function", call.at("function")}});
        continue;
      }
      json::value& function = calls.at(call.at("index").as_int64()).at("function");
      function.at("arguments").as_string() += call.at("function").at("arguments").as_string();
    }
  }
  return {{"finish_reason", finish},
          {"message", {{"content", content}, {"reasoning", reasoning}, {"tool_calls", calls}}}};
}

TEST_F(Chat, WholeReply) {
  engine.set_script({.text = "H", .finish = engine::FinishReason::kLength});
  EXPECT_TRUE(
      holds(post(kChatPath, hello("'logprobs':true,'top_logprobs':1,'return_token_ids':true",
                                  "'max_tokens':3,'max_completion_tokens':4")),
            R"({'object':'chat.completion','prompt_token_ids':[99,104,97,116],'choices':[{
      'message':{'role':'assistant','content':'H','tool_calls':[],'reasoning':null},
      'finish_reason':'length','token_ids':[72],
      'logprobs':{'content':[{'token':'H','logprob':-0.5,'bytes':[72],
                              'top_logprobs':[{'token':'a','logprob':-0.25,'bytes':[97]}]}]}}]})"_json));
  EXPECT_EQ(engine.last_request().sampling.max_tokens, 4);
  EXPECT_EQ(engine.last_request().names.max_tokens, "max_completion_tokens");
}

TEST_F(Chat, StreamOpensEachChoiceWithItsRole) {
  engine.set_script({.text = "ab"});
  EXPECT_TRUE(holds(stream(kChatPath, hello("'stream':true,'n':2")), R"([
      {'object':'chat.completion.chunk','choices':[{'index':0,'delta':{'role':'assistant','content':''}}]},
      {'choices':[{'index':1,'delta':{'role':'assistant'}}]},
      {'choices':[{'index':1,'delta':{'content':'ab'},'finish_reason':'stop'}]},
      {'choices':[{'index':0}]},'[DONE]'])"_json));
}

TEST_F(Chat, HoweverTheTextIsCutTheStreamJoinsToTheWholeReply) {
  use_parsers();
  engine.set_script({.text = kThoughtAndTwoCalls});
  const json::value whole = post(kChatPath, hello(kTools));
  EXPECT_TRUE(holds(whole, R"({'usage':{'completion_tokens_details':{'reasoning_tokens':17}},
      'choices':[{'finish_reason':'tool_calls','message':{'content':'So','reasoning':'Hm',
        'tool_calls':[{'type':'function','function':{'name':'f'}},{}]}}]})"_json));
  for (size_t bytes = 1; bytes < 140; ++bytes) {
    engine.set_script({.text = kThoughtAndTwoCalls, .bytes_per_delta = bytes});
    ASSERT_TRUE(holds(whole.at("choices").at(0),
                      assemble(stream(kChatPath, hello(kTools, "'stream':true")))));
  }
}

TEST_F(Chat, ReasoningAndLaterCallsCanBeLeftOut) {
  use_parsers();
  engine.set_script({.text = kThoughtAndTwoCalls});
  EXPECT_TRUE(
      holds(post(kChatPath, hello(kTools, "'parallel_tool_calls':false,'include_reasoning':false")),
            "{'choices':[{'message':{'reasoning':null,'tool_calls':[{}]}}]}"_json));
}

TEST_F(Chat, WithThinkingOffOrClosedByThePromptAllIsContent) {
  use_parsers();
  const json::value plain = "{'choices':[{'message':{'content':'Hello','reasoning':null}}]}"_json;
  EXPECT_TRUE(holds(post(kChatPath, hello("'reasoning_effort':'none'")), plain));
  EXPECT_EQ(last_chat().template_kwargs.at("enable_thinking"), json::value(false));
  EXPECT_EQ(engine.last_request().reasoning->format.opening, text::Opening::kNever);

  engine.set_script({.chat_prompt = "<think></think>\n"});
  EXPECT_TRUE(holds(post(kChatPath, hello("'thinking_token_budget':9")), plain));
  EXPECT_EQ(engine.last_request().reasoning.value().token_budget, 9);
}

TEST_F(Chat, ANamedCallIsConstrainedAndFinishesWithStopOrLength) {
  const std::string body =
      hello(kTools, "'tool_choice':{'type':'function','function':{'name':'f'}}");
  engine.set_script({.text = "{}"});
  EXPECT_TRUE(holds(post(kChatPath, body), R"({'choices':[{'finish_reason':'stop','message':{
      'content':null,'tool_calls':[{'function':{'name':'f','arguments':'{}'}}]}}]})"_json));
  EXPECT_TRUE(engine.last_request().constraint);

  engine.set_script({.text = "{", .finish = engine::FinishReason::kLength});
  EXPECT_TRUE(holds(post(kChatPath, body), "{'choices':[{'finish_reason':'length'}]}"_json));
}

TEST_F(Chat, ContinuingAMessageEchoesIt) {
  EXPECT_TRUE(holds(post(kChatPath, R"({'messages':[{'role':'user','content':'Be brief'},
      {'role':'assistant','content':[{'type':'text','text':'Oh. '}]}],
      'continue_final_message':true,'echo':true,'tools':[]})"),
                    "{'choices':[{'message':{'content':'Oh. Hello'}}]}"_json));
  EXPECT_FALSE(last_chat().add_generation_prompt);
}

TEST_F(Chat, ABadFieldIsRefusedByItsPath) {
  EXPECT_TRUE(refuses(kChatPath, "{}", "messages"));
  EXPECT_TRUE(refuses(kChatPath, "{'messages':[]}", "messages"));
  EXPECT_TRUE(refuses(kChatPath, "{'messages':[{'role':'user'},3]}", "messages[1]"));
  EXPECT_TRUE(refuses(kChatPath, "{'messages':[{'content':'Hi'}]}", "messages[0].role"));
  EXPECT_TRUE(refuses(kChatPath, hello("'tools':[{'function':{}}]"), "tools[0].function.name"));
  EXPECT_TRUE(refuses(kChatPath, hello(kTools), "tool_choice"));
  EXPECT_TRUE(refuses(kChatPath, hello("'tool_choice':'required'"), "tool_choice"));
  EXPECT_TRUE(refuses(kChatPath, hello(kTools, "'tool_choice':{'function':{'name':'g'}}"), "g"));
  EXPECT_TRUE(refuses(kChatPath, hello(kTools, "'tool_choice':'required','guided_regex':'a'"),
                      "guided_regex"));
  EXPECT_TRUE(refuses(kChatPath, hello("'top_logprobs':2"), "top_logprobs"));
  EXPECT_TRUE(refuses(kChatPath, hello("'chat_template':'x'"), "chat_template"));
  EXPECT_TRUE(refuses(kChatPath, hello("'thinking_token_budget':5"), "thinking_token_budget"));
  EXPECT_TRUE(refuses(kChatPath, hello("'stream':true,'prompt_logprobs':1"), "prompt_logprobs"));
  EXPECT_TRUE(refuses(kChatPath,
                      hello("'continue_final_message':true,'add_generation_prompt':true"),
                      "continue_final_message"));
}

}  // namespace
}  // namespace relight::api
