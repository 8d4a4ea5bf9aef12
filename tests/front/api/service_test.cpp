#include "front/api/limits.h"
#include "tests/front/api/fixture.h"
#include "tests/support/results.h"

namespace relight::api {
namespace {

using Routes = ApiTest;

TEST_F(Routes, AnUnreadableBodyIsRefusedAndAByteOrderMarkIsNot) {
  for (const std::string& body : {std::string(), std::string("[]"), std::string("{\"a\":\"\xff\"}"),
                                  std::string(100'000, '[')}) {
    EXPECT_EQ(wait(service.post("/v1/completions", body)).status, 400);
  }
  EXPECT_EQ(wait(service.post("/v1/completions", std::string(kMaxBodyValues + 1, ','))).status,
            413);
  EXPECT_EQ(wait(service.post("/v1/completions", "\xef\xbb\xbf{\"prompt\":\"a\"}\r\n")).status,
            200);
}

TEST_F(Routes, ABatchCannotStreamOrNameAnUnknownRoute) {
  EXPECT_EQ(wait(service.post("/v1/completions", R"({"prompt":"a","stream":true})")).status, 400);
  EXPECT_EQ(wait(service.post("/v1/nothing", "{}")).status, 404);
}

TEST_F(Routes, DroppingAnAnswerCancelsItsRequest) {
  engine.set_script({.stalls = true});
  service.post("/v1/completions", R"({"prompt":"a"})");
  EXPECT_TRUE(engine.last_mailbox()->is_abandoned());
}

TEST_F(Routes, WhileStartingOnlyProbesAnswer) {
  engine.set_health({});
  EXPECT_EQ(call("GET", "/v1/models").status, 503);
  EXPECT_EQ(call("GET", "/metrics").status, 200);
}

TEST_F(Routes, ReplicasAndLoadAreReportedDuringARecovery) {
  engine.set_health({.state = engine::State::kRecovering, .healthy = true, .detail = "Rank 0."});
  EXPECT_TRUE(holds(get("/fault_tolerance/status"), "{'engines':[{'status':'unhealthy'}]}"_json));
  EXPECT_EQ(get("/load"), "{'server_load':3}"_json);
}

TEST_F(Routes, AdaptersLoadOnlyIfAllowedAndAreThenModels) {
  const Call load{.body = R"({"lora_name":"sql","lora_path":"/adapters/sql"})"};
  EXPECT_EQ(call("POST", "/v1/load_lora_adapter", load).status, 404);
  EXPECT_TRUE(engine.model().adapters.empty());

  settings.lora.allow_runtime_updating = true;
  EXPECT_EQ(call("POST", "/v1/load_lora_adapter", load).body,
            "Success: LoRA adapter 'sql' added successfully.");
  EXPECT_TRUE(holds(get("/v1/models"), R"({'data':[{'id':'org/model','root':'/models/tiny'},
      {'id':'alias','max_model_len':128},{'id':'sql','parent':'org/model'}]})"_json));
  EXPECT_EQ(get("/v1/models/org/model").at("id"), "org/model");
  EXPECT_EQ(post("/v1/completions", "{'model':'sql','prompt':'a'}").at("model"), "sql");

  EXPECT_EQ(call("POST", "/v1/unload_lora_adapter", load).status, 200);
  EXPECT_TRUE(holds(post("/v1/completions", "{'model':'sql','prompt':'a'}"),
                    "{'error':{'code':404,'type':'NotFoundError','param':'model'}}"_json));
}

TEST_F(Routes, EmbeddingsInEachEncoding) {
  EXPECT_TRUE(holds(post("/v1/embeddings", "{'input':['a','bc']}"), R"({'usage':{'prompt_tokens':3},
      'data':[{'index':0,'embedding':[0.0,-0.5]},{'index':1,'embedding':[1.0,-0.5]}]})"_json));
  EXPECT_TRUE(holds(post("/v1/embeddings", "{'input':[1],'encoding_format':'base64'}"),
                    "{'data':[{'embedding':'AAAAAAAAAL8='}]}"_json));
  const Response bytes = wait(service.post("/v1/embeddings", double_quoted(R"({'input':'a',
      'encoding_format':'bytes','embed_dtype':'float16','endianness':'big'})")));
  EXPECT_EQ(bytes.body, std::string("\0\0\xb8\0", 4));
  EXPECT_TRUE(holds(must(parse_json(bytes.headers.at(0).second)),
                    "{'data':[{'start':0,'end':4,'shape':[2]}]}"_json));
}

TEST_F(Routes, TokenizeAndBack) {
  EXPECT_EQ(post("/tokenize", "{'prompt':'a ','return_token_strs':true}"),
            "{'count':2,'max_model_len':128,'tokens':[97,32],'token_strs':['a','Ġ']}"_json);
  EXPECT_EQ(post("/tokenize", "{'messages':[{'role':'user'}]}").at("count"), 4);
  EXPECT_EQ(post("/detokenize", "{'tokens':[97,32]}"), "{'prompt':'a '}"_json);
  EXPECT_TRUE(refuses("/detokenize", "{'tokens':[99999]}", "tokens"));
  EXPECT_EQ(call("GET", "/tokenizer_info").status, 404);
  settings.http.enable_tokenizer_info_endpoint = true;
  EXPECT_EQ(get("/tokenizer_info").at("chat_template"), "{{ messages }}");
}

TEST_F(Routes, AnInvocationsBodyPicksItsHandler) {
  EXPECT_EQ(post("/invocations", "{'prompt':'a'}").at("object"), "text_completion");
  EXPECT_EQ(post("/invocations", "{'messages':[{'role':'user'}]}").at("object"), "chat.completion");
  EXPECT_EQ(post("/invocations", "{'input':'a'}").at("object"), "list");
  EXPECT_TRUE(refuses("/invocations", "{}", "prompt"));
}

TEST_F(Routes, TheOpenApiDocumentHasEveryRouteAndItsFieldsAndRunsNothing) {
  settings.lora.allow_runtime_updating = true;
  const json::value paths = get("/openapi.json").at("paths");
  for (const Route& route : routes()) {
    EXPECT_TRUE(paths.at(route.path).as_object().contains(route.method == "GET" ? "get" : "post"));
  }
  EXPECT_TRUE(holds(paths.at("/v1/chat/completions").at("post").at("requestBody").at("content"),
                    R"({'application/json':{'schema':{'required':['messages'],'properties':{
      'top_k':{'type':'integer'},'truncation_side':{'enum':['left','right']},
      'tools':{'items':{'properties':{'function':{'required':['name']}}}}}}}})"_json));
  EXPECT_EQ(engine.submitted(), 0);
  EXPECT_TRUE(engine.model().adapters.empty());
}

TEST_F(Routes, AnUnknownParserStopsStartUp) {
  settings.chat.tool_call_parser = "hermit";
  EXPECT_TRUE(fails_with(Service::check(settings), "hermes"));
}

}  // namespace
}  // namespace relight::api
