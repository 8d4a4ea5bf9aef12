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
