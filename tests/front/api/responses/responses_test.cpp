#include "front/api/responses/custom_input.h"
#include "tests/front/api/fixture.h"

namespace relight::api {
namespace {

using Responses = ApiTest;

std::string types_of(const json::array& events) {
  std::string types;
  for (const json::value& event : events) {
    const std::string_view type = event.at("type").as_string();
    types += type.substr(type.starts_with("response.") ? 9 : 0);
    types += ' ';
  }
  return types;
}

TEST_F(Responses, ItemsBecomeMessages) {
  post("/v1/responses", R"({'instructions':'Rules','input':[
      {'role':'user','content':[{'type':'input_text','text':'Hi'}]},
      {'type':'reasoning','summary':[],'content':[{'type':'reasoning_text','text':'Hm'}]},
      {'type':'message','role':'assistant','content':[{'type':'output_text','text':'So'}]},
      {'type':'function_call','call_id':'1','name':'f','arguments':'{}'},
      {'type':'function_call','call_id':'2','name':'f','arguments':'{}'},
      {'type':'function_call_output','call_id':'1','output':'Done'}],
      'text':{'format':{'type':'json_schema','name':'n','schema':{'type':'null'}}}})");
  EXPECT_TRUE(holds(last_chat().messages, R"([{'role':'system','content':'Rules'},
      {'role':'user','content':'Hi'},
      {'role':'assistant','reasoning':'Hm','content':'So','tool_calls':[{'id':'1'},{'id':'2'}]},
      {'role':'tool','tool_call_id':'1','content':'Done'}])"_json));
  EXPECT_EQ(engine.last_request().constraint.value().param, "text.format.schema");
}

TEST_F(Responses, StreamOpensAndClosesEachItemAndEndsWithTheWholeResponse) {
  use_parsers();
  engine.set_script({.text = kThoughtTextAndCall, .bytes_per_delta = 1000});
  const std::string body = "{'input':'Hi','tools':[{'type':'function','name':'f'}],'stream':";
  const json::value expected = R"({'object':'response','status':'completed','tools':[{'name':'f'}],
      'output':[{'type':'reasoning','content':[{'type':'reasoning_text','text':'Hm'}]},
                {'type':'message','content':[{'type':'output_text','text':'So'}]},
                {'type':'function_call','name':'f','status':'completed'}],
      'usage':{'input_tokens':4,'output_tokens_details':{'reasoning_tokens':17}}})"_json;
  EXPECT_TRUE(holds(post("/v1/responses", body + "false}"), expected));

  const json::array events = stream("/v1/responses", body + "true}");
  EXPECT_EQ(types_of(events),
            "created in_progress output_item.added content_part.added reasoning_text.delta "
            "reasoning_text.done content_part.done output_item.done output_item.added "
            "content_part.added output_text.delta output_text.done content_part.done "
            "output_item.done output_item.added function_call_arguments.delta "
            "function_call_arguments.done output_item.done completed ");
  EXPECT_TRUE(holds(events.back().at("response"), expected));
  EXPECT_EQ(events.back().at("sequence_number"), events.size() - 1);
}

TEST_F(Responses, ATruncatedStreamIsIncompleteAndAFailedOneSaysSo) {
  engine.set_script({.finish = engine::FinishReason::kLength});
  EXPECT_TRUE(holds(stream("/v1/responses", "{'input':'Hi','stream':true}").back(),
                    R"({'type':'response.incomplete','response':{'output':[{'status':'incomplete'}],
                        'incomplete_details':{'reason':'max_output_tokens'}}})"_json));
  engine.set_script({.failure = make_error(ErrorKind::kUnavailable, "Gone.")});
  EXPECT_TRUE(types_of(stream("/v1/responses", "{'input':'Hi','stream':true}"))
                  .ends_with("output_text.delta failed error "));
}

constexpr std::string_view kEveryKindOfTool = R"('tools':[
    {'type':'function','name':'run','strict':true,'parameters':{'type':'object'}},
    {'type':'namespace','name':'notes','tools':[{'type':'function','name':'add'},
                                                {'type':'custom','name':'write'}]},
    {'type':'custom','name':'patch','description':'Edits.',
     'format':{'type':'grammar','syntax':'lark','definition':'start: /.+/'}},
    {'type':'function','name':'later','defer_loading':true},
    {'type':'tool_search','execution':'client'},{'type':'web_search'},{'type':'mcp'}])";

std::string with_tools(std::string_view more) {
  return fmt::format("{{{},{}}}", kEveryKindOfTool, more);
}

std::string hermes_call(std::string_view name, std::string_view arguments) {
  return fmt::format(R"(<tool_call>{{"name":"{}","arguments":{}}}</tool_call>)", name, arguments);
}

TEST_F(Responses, EveryKindOfToolBecomesAFunctionAndHostedOnesAreNotOffered) {
  use_parsers();
  post("/v1/responses", with_tools(R"('input':[{'role':'user','content':'Hi'},
      {'type':'additional_tools','tools':[{'type':'function','name':'run','description':'Anew.'},
                                          {'type':'function','name':'more'}]}])"));
  EXPECT_TRUE(holds(last_chat().tools, R"([{'function':{'name':'run','description':'Anew.'}},
      {'function':{'name':'notes__add'}},
      {'function':{'name':'notes__write','parameters':{'required':['input']}}},
      {'function':{'name':'patch','description':
          'Edits.\n\nThe `input` argument must match this lark grammar:\nstart: /.+/'}},
      {'function':{'name':'later','defer_loading':true}},
      {'function':{'name':'tool_search','parameters':{'required':['query']}}},
      {'function':{'name':'more'}}])"_json));

  post("/v1/responses", R"({'input':'Hi','tools':[{'type':'tool_search','execution':'server'},
      {'type':'function','name':'later','defer_loading':true}]})");
  EXPECT_EQ(last_chat().tools, "[{'type':'function','function':{'name':'later'}}]"_json);
}

TEST_F(Responses, CallsOfEveryKindInTheHistory) {
  use_parsers();
  post("/v1/responses", with_tools(R"('input':[
      {'type':'agent_message','content':[{'type':'encrypted_content','encrypted_content':'Go'}]},
      {'type':'web_search_call'},
      {'type':'function_call','call_id':'1','namespace':'notes','name':'add','arguments':'{}'},
      {'type':'custom_tool_call','call_id':'2','name':'patch','input':'a\nb'},
      {'type':'tool_search_call','id':'3','arguments':{'limit':25000000000000000001}},
      {'type':'custom_tool_call_output','call_id':'2','output':[{'type':'input_text','text':'Ok'}]},
      {'type':'tool_search_output','tools':[{'type':'function','name':'later'},
          {'type':'namespace','name':'mail','tools':[{'type':'function','name':'send'}]}]}])"));
  const text::Chat chat = last_chat();
  EXPECT_TRUE(holds(chat.messages, R"([{'role':'user','content':'Go'},
      {'tool_calls':[{'function':{'name':'notes__add'}},
                     {'function':{'name':'patch','arguments':'{\'input\':\'a\\nb\'}'}},
                     {'id':'3','function':{'name':'tool_search',
                                           'arguments':'{\'limit\':25000000000000000001}'}}]},
      {'role':'tool','tool_call_id':'2','content':'Ok'},
      {'role':'tool','tool_call_id':'3','content':[{'type':'tool_reference','name':'later'},
                                                   {'name':'mail__send'}]}])"_json));
  EXPECT_TRUE(
      holds(chat.tools.back(), "{'function':{'name':'mail__send','defer_loading':true}}"_json));
}

TEST_F(Responses, ACallComesBackAsTheKindOfItsTool) {
  use_parsers();
  engine.set_script({.text = hermes_call("notes__add", "{}") +
                             hermes_call("notes__write", R"({"input": "a\n\ud83d\ude80"})") +
                             hermes_call("tool_search", "{\"limit\":\n25000000000000000001}"),
                     .bytes_per_delta = 1});
  const json::value expected = R"([{'type':'function_call','namespace':'notes','name':'add'},
      {'type':'custom_tool_call','namespace':'notes','name':'write','input':'a\n🚀'},
      {'type':'tool_search_call','execution':'client','arguments':{}}])"_json;
  const Response whole =
      call("POST", "/v1/responses", {.body = double_quoted(with_tools("'input':'Hi'"))});
  EXPECT_TRUE(holds(parse_json(whole.body)->at("output"), expected));
  EXPECT_NE(whole.body.find("25000000000000000001"), std::string::npos);

  const json::array events = stream("/v1/responses", with_tools("'input':'Hi','stream':true"));
  EXPECT_TRUE(holds(events.back().at("response").at("output"), expected));
  EXPECT_TRUE(types_of(events).ends_with(
      "output_item.added custom_tool_call_input.delta custom_tool_call_input.delta "
      "custom_tool_call_input.delta custom_tool_call_input.done output_item.done "
      "output_item.added output_item.done completed "));
}

TEST(CustomInput, IsTheSameHoweverItIsCut) {
  for (const auto& [arguments, input] : std::vector<std::pair<std::string, std::string>>{
           {R"( { "input" : "\"é\\\u00e9\ud83d\ude80\t" })", "\"é\\é🚀\t"},
           {R"({"input":"\q \ud83d x \u12"})", R"(\q \ud83d x \u12)"},
           {R"({"input":"cut sho)", "cut sho"},
           {R"({"other":1,"input":"late"})", "late"},
           {R"({"patch":"wrong key"})", R"({"patch":"wrong key"})"}}) {
    for (size_t cut = 0; cut <= arguments.size(); ++cut) {
      CustomInput reader;
      std::string deltas = reader.feed(arguments.substr(0, cut));
      deltas += reader.feed(arguments.substr(cut));
      deltas += reader.finish();
      EXPECT_EQ(deltas, input);
      EXPECT_EQ(reader.text(), input);
    }
  }
}

TEST_F(Responses, AChoiceMayLeaveOutANamespaceIfThatIsClear) {
  use_parsers();
  post("/v1/responses", with_tools("'input':'Hi','tool_choice':{'type':'custom','name':'write'}"));
  EXPECT_TRUE(engine.last_request().constraint);
  EXPECT_TRUE(refuses("/v1/responses",
                      R"({'input':'Hi','tool_choice':{'type':'function','name':'f'},
      'tools':[{'type':'namespace','name':'a','tools':[{'type':'function','name':'f'}]},
               {'type':'namespace','name':'b','tools':[{'type':'function','name':'f'}]}]})",
                      "tool_choice.name"));
  EXPECT_TRUE(refuses("/v1/responses", R"({'input':'Hi','tools':[
      {'type':'tool_search','execution':'client'},{'type':'function','name':'tool_search'}]})",
                      "tools[1].name"));
}

TEST_F(Responses, AnUnfinishedMessageIsContinued) {
  post("/v1/responses", R"({'input':[{'role':'user','content':'Hi'},
                                     {'role':'assistant','content':'Well,','status':'incomplete'}]})");
  EXPECT_TRUE(last_chat().continue_final_message);
}

TEST_F(Responses, TheServerCanRenameAnEffort) {
  settings.chat.reasoning_effort_map = {{"medium", "low"}};
  post("/v1/responses", "{'input':'Hi','reasoning':{'effort':'medium'}}");
  EXPECT_EQ(last_chat().template_kwargs, "{'reasoning_effort':'low','enable_thinking':true}"_json);
  settings.chat.reasoning_effort_map = {{"middling", "low"}};
  EXPECT_FALSE(Service::check(settings));
}

TEST_F(Responses, WhatNeedsStorageIsRefusedByName) {
  const char* path = "/v1/responses";
  EXPECT_TRUE(holds(post(path, "{'input':'a','previous_response_id':'r'}"),
                    "{'error':{'code':404,'param':'previous_response_id'}}"_json));
  EXPECT_TRUE(refuses(path, "{'input':'a','background':true}", "background"));
  EXPECT_TRUE(refuses(path, "{'input':'a','tools':[{'type':'fnuction'}]}", "tools[0].type"));
  EXPECT_TRUE(
      refuses(path, "{'input':[{'role':'user','content':[{'type':'input_image','file_id':'f'}]}]}",
              "input[0].content[0].file_id"));
  EXPECT_EQ(call("GET", "/v1/responses/resp_1").status, 404);
}

}  // namespace
}  // namespace relight::api
