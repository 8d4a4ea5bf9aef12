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

TEST_F(Responses, WhatNeedsStorageOrImagesIsRefusedByName) {
  const char* path = "/v1/responses";
  EXPECT_TRUE(refuses(path, "{'input':'a','previous_response_id':'r'}", "previous_response_id"));
  EXPECT_TRUE(refuses(path, "{'input':'a','background':true}", "background"));
  EXPECT_TRUE(refuses(path, "{'input':'a','tools':[{'type':'web_search'}]}", "tools[0].type"));
  EXPECT_TRUE(refuses(path, "{'input':[{'role':'user','content':[{'type':'input_image'}]}]}",
                      "input[0].content[0].type"));
  EXPECT_EQ(call("GET", "/v1/responses/resp_1").status, 404);
}

}  // namespace
}  // namespace relight::api
