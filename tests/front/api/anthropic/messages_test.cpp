#include "tests/front/api/fixture.h"

namespace relight::api {
namespace {

using Messages = ApiTest;

std::string message(std::string_view more) {
  return fmt::format(
      "{{'model':'alias','max_tokens':9,'messages':[{{'role':'user','content':'Hi'}}],{}}}", more);
}

TEST_F(Messages, BlocksBecomeMessages) {
  post("/v1/messages", message(R"('system':[{'type':'text','text':'Rules','cache_control':{}}],
      'stop_sequences':['x'],'messages':[
      {'role':'assistant','content':[{'type':'thinking','thinking':'Hm','signature':''},
                                     {'type':'tool_use','id':'1','name':'f','input':{}}]},
      {'role':'user','content':[{'type':'tool_result','tool_use_id':'1','content':'Done'},
                                {'type':'text','text':'And?'}]},
      {'role':'assistant','content':'Well,'}])"));
  EXPECT_TRUE(holds(last_chat().messages, R"([{'role':'system','content':'Rules'},
      {'role':'assistant','reasoning':'Hm','tool_calls':[{'function':{'name':'f','arguments':'{}'}}]},
      {'role':'tool','tool_call_id':'1','content':'Done'},{'role':'user','content':'And?'},
      {'role':'assistant','content':'Well,'}])"_json));
  EXPECT_TRUE(last_chat().continue_final_message);
  EXPECT_EQ(engine.last_request().sampling.stop, std::vector<std::string>{"x"});
}

TEST_F(Messages, ThinkingTextAndToolUseWholeAndStreamed) {
  use_parsers();
  engine.set_script({.text = kThoughtTextAndCall, .bytes_per_delta = 1000});
  const std::string tools = "'tools':[{'name':'f','input_schema':{'type':'object'}}]";
  EXPECT_TRUE(
      holds(post("/v1/messages", message(tools)), R"({'type':'message','stop_reason':'tool_use',
      'content':[{'type':'thinking','thinking':'Hm'},{'type':'text','text':'So'},
                 {'type':'tool_use','name':'f','input':{'a':1}}],'usage':{'input_tokens':4}})"_json));
  EXPECT_TRUE(holds(stream("/v1/messages", message(tools + ",'stream':true")), R"([
      {'type':'message_start','message':{'content':[],'usage':{'input_tokens':4}}},
      {'type':'content_block_start','index':0},{'delta':{'thinking':'Hm'}},
      {'delta':{'type':'signature_delta'}},{'type':'content_block_stop','index':0},
      {'content_block':{'type':'text','text':''}},{'delta':{'text':'So'}},{'index':1},
      {'content_block':{'type':'tool_use','input':{}}},{'delta':{'type':'input_json_delta'}},{'index':2},
      {'type':'message_delta','delta':{'stop_reason':'tool_use'}},{'type':'message_stop'}])"_json));
}

TEST_F(Messages, NumbersInACallKeepTheirTextInTheReplyAndInTheHistory) {
  use_parsers();
  const std::string input = R"({"wei": 25000000000000000001, "cosine": 0.92387953251128670})";
  engine.set_script(
      {.text = R"(</think><tool_call>{"name":"f","arguments":)" + input + "}</tool_call>"});
  const std::string body = message(R"('tools':[{'name':'f','input_schema':{}}],'messages':[
      {'role':'user','content':'a ] \' }'},
      {'role':'assistant','content':[{'type':'text','text':'So'},
                                     {'type':'tool_use','id':'1','name':'f','in\u0070ut': )" +
                                   input + "}]}]");
  const Response response = call("POST", "/v1/messages", {.body = double_quoted(body)});
  EXPECT_NE(response.body.find(input), std::string::npos) << response.body;
  EXPECT_EQ(last_chat().messages.back().at_pointer("/tool_calls/0/function/arguments"),
            json::value(input));
}

TEST_F(Messages, DeferredToolsAreShownWhereTheyAreFoundOrAdded) {
  use_parsers();
  post("/v1/messages", message(R"('tools':[{'name':'search','input_schema':{}},
      {'name':'old','input_schema':{}},{'name':'found','input_schema':{},'defer_loading':true},
      {'name':'added','input_schema':{},'defer_loading':true}],'messages':[
      {'role':'user','content':[{'type':'tool_result','tool_use_id':'1',
                                 'content':[{'type':'tool_reference','tool_name':'found'}]}]},
      {'role':'system','content':[
          {'type':'tool_addition','tool':{'type':'tool_reference','name':'added'}},
          {'type':'tool_addition','tool':{'type':'tool_definition',
                                          'definition':{'name':'new','input_schema':{}}}},
          {'type':'tool_removal','tool':{'type':'tool_reference','name':'old'}}]}])"));
  EXPECT_TRUE(holds(last_chat().messages, R"([
      {'role':'tool','content':[{'type':'tool_reference','name':'found'}]},
      {'role':'system','content':[{'type':'text'},{'name':'added'},{'type':'text'},{'name':'new'}]}])"_json));
  EXPECT_TRUE(holds(last_chat().tools, R"([{'function':{'name':'search'}},
      {'function':{'name':'found','defer_loading':true}},
      {'function':{'name':'added','defer_loading':true}},
      {'function':{'name':'new','defer_loading':true}}])"_json));

  const auto change = [](std::string_view role) {
    return message(fmt::format(R"('messages':[{{'role':'{}','content':[{{'type':'tool_addition',
        'tool':{{'type':'tool_reference','name':'absent'}}}}]}}])",
                               role));
  };
  EXPECT_TRUE(refuses("/v1/messages", change("system"), "messages[0].content[0].tool.name"));
  EXPECT_TRUE(refuses("/v1/messages", change("user"), "messages[0].content[0].type"));
}

TEST_F(Messages, ASearchThatAnthropicWouldRunShowsEveryTool) {
  use_parsers();
  post("/v1/messages", message(R"('tools':[{'type':'tool_search_tool_regex_20251119','name':'s'},
      {'name':'f','input_schema':{},'defer_loading':true}],'messages':[{'role':'assistant','content':[
      {'type':'server_tool_use','id':'1','name':'s','input':{}},
      {'type':'tool_search_tool_result','tool_use_id':'1','content':{'tool_references':[{'tool_name':'f'}]}},
      {'type':'tool_use','id':'2','name':'f','input':{}}]}])"));
  EXPECT_EQ(last_chat().tools,
            "[{'type':'function','function':{'name':'f','parameters':{}}}]"_json);
  EXPECT_TRUE(holds(last_chat().messages, R"([{'tool_calls':[{'id':'1'}]},
      {'role':'tool','content':[{'name':'f'}]},{'tool_calls':[{'id':'2'}]}])"_json));
  EXPECT_TRUE(refuses("/v1/messages", message("'tools':[{'type':'web_search_20250305'}]"),
                      "tools[0].type"));
}

TEST_F(Messages, EveryTypeOfThinking) {
  const auto kwargs_for = [&](std::string_view thinking) {
    post("/v1/messages",
         message(fmt::format("'output_config':{{'effort':'high'}},'thinking':{}", thinking)));
    return json::value(last_chat().template_kwargs);
  };
  const json::value on = "{'reasoning_effort':'high','enable_thinking':true}"_json;
  const json::value off = "{'reasoning_effort':'none','enable_thinking':false}"_json;
  EXPECT_EQ(kwargs_for("{'type':'adaptive'}"), on);
  EXPECT_EQ(kwargs_for("{'type':'disabled'}"), off);
  EXPECT_EQ(kwargs_for("{'type':'enabled','budget_tokens':1024}"), on);
  EXPECT_EQ(kwargs_for("{'type':'between_tools'}"), off);
  settings.chat.anthropic_disabled_thinking_effort = "low";
  EXPECT_EQ(kwargs_for("{'type':'disabled'}").at("reasoning_effort"), "low");
}

TEST_F(Messages, OmittedThinkingComesBackInItsSignature) {
  use_parsers();
  for (const std::string thought : {"é", "Hm.", "Hm?!"}) {
    engine.set_script({.text = "<think>" + thought + "</think>So", .bytes_per_delta = 1000});
    const json::value block =
        post("/v1/messages", message("'thinking':{'type':'adaptive','display':'omitted'}"))
            .at_pointer("/content/0");
    EXPECT_EQ(block.at("thinking"), "");
    post("/v1/messages",
         message("'messages':[{'role':'assistant','content':[" + to_json(block) + "]}]"));
    EXPECT_EQ(last_chat().messages.back().at("reasoning"), json::value(thought));
  }
}

TEST_F(Messages, StopSequenceCachedTokensAndCounting) {
  settings.reply.enable_prompt_tokens_details = true;
  engine.set_script({.stop_reason = std::string("x"), .cached_tokens = 3});
  EXPECT_TRUE(holds(post("/v1/messages", message("'metadata':{}")),
                    R"({'stop_reason':'stop_sequence','stop_sequence':'x',
                        'usage':{'input_tokens':1,'cache_read_input_tokens':3}})"_json));
  EXPECT_EQ(post("/v1/messages/count_tokens", message("'max_tokens':null")),
            "{'input_tokens':4}"_json);
}

TEST_F(Messages, ErrorsHaveAnthropicsShape) {
  EXPECT_TRUE(refuses("/v1/messages", message("'max_tokens':null"), "max_tokens"));
  EXPECT_TRUE(holds(post("/v1/messages", message("'model':'other'")),
                    "{'type':'error','error':{'type':'not_found_error'}}"_json));
  engine.set_script({.failure = make_error(ErrorKind::kUnavailable, "Gone.")});
  EXPECT_TRUE(holds(stream("/v1/messages", message("'stream':true")).back(),
                    "{'type':'error','error':{'type':'overloaded_error','message':'Gone.'}}"_json));
}

}  // namespace
}  // namespace relight::api
