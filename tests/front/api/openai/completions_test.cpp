#include "tests/front/api/fixture.h"

namespace relight::api {
namespace {

using Completions = ApiTest;
constexpr std::string_view kTextPath = "/v1/completions";

TEST_F(Completions, WholeReplyHasEachChoiceInOrderAndCountsAPromptOnce) {
  settings.reply.enable_prompt_tokens_details = true;
  engine.set_script({.stop_reason = std::string("!"), .cached_tokens = 1});
  EXPECT_TRUE(
      holds(post(kTextPath, "{'model':'alias','prompt':['ab',[1,2,3]],'n':2,'request_id':'x'}"),
            R"({'id':'cmpl-x','object':'text_completion','model':'org/model',
      'choices':[{'index':0,'text':'Hello','finish_reason':'stop','stop_reason':'!','logprobs':null},
                 {'index':1},{'index':2},{'index':3}],
      'usage':{'prompt_tokens':5,'completion_tokens':20,'total_tokens':25,
               'prompt_tokens_details':{'cached_tokens':2}}})"_json));
  EXPECT_EQ(engine.last_request().sampling.max_tokens, 16);
  EXPECT_FALSE(engine.last_request().streamed);
}

TEST_F(Completions, FieldsReachTheEngine) {
  call("POST", kTextPath,
       {.body = double_quoted(R"({'prompt':'a','temperature':'0.5','top_k':3.0,'stop':'x','seed':-9,
          'logit_bias':{'7':-2},'allowed_token_ids':[4],'ignore_eos':1,'max_tokens':null,'user':'u',
          'truncate_prompt_tokens':5,'truncation_side':'right','priority':1,'cache_salt':'s',
          'suffix':null,'best_of':1,'vllm_xargs':{},'never_heard_of':[]})"),
        .request_id = "id",
        .priority = "-4",
        .traceparent = "trace"});
  const engine::Request request = engine.last_request();
  const engine::Sampling& sampling = request.sampling;
  EXPECT_EQ(sampling.temperature, 0.5);
  EXPECT_EQ(sampling.top_k, 3);
  EXPECT_EQ(sampling.top_p, std::nullopt);
  EXPECT_EQ(sampling.stop, std::vector<std::string>{"x"});
  EXPECT_EQ(sampling.seed, -9);
  EXPECT_EQ(sampling.logit_bias.at(0), (std::pair<int64_t, double>(7, -2)));
  EXPECT_EQ(sampling.allowed_token_ids, std::vector<int64_t>{4});
  EXPECT_TRUE(sampling.ignore_eos);
  EXPECT_EQ(sampling.max_tokens, 16);
  EXPECT_EQ(request.tokenizing.truncate_to, 5);
  EXPECT_EQ(request.tokenizing.truncation_side, engine::Side::kRight);
  EXPECT_EQ(request.id, "cmpl-id");
  EXPECT_EQ(request.priority, -4);
  EXPECT_EQ(request.cache_salt, "s");
  EXPECT_EQ(request.traceparent, "trace");
}

TEST_F(Completions, ABadFieldIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {{"prompt", "{'a':1}"},
                                                       {"prompt", "[5,-1]"},
                                                       {"prompt", "[5,4294967296]"},
                                                       {"prompt", "[5,'a']"},
                                                       {"prompt", "[]"},
                                                       {"prompt", "[[]]"},
                                                       {"prompt", "['']"},
                                                       {"prompt", "null"},
                                                       {"max_tokens", "'many'"},
                                                       {"max_tokens", "0"},
                                                       {"temperature", "[1]"},
                                                       {"temperature", "'nan'"},
                                                       {"top_k", "0.01"},
                                                       {"seed", "9223372036854775808"},
                                                       {"seed", "-9223372036854775809"},
                                                       {"stop", "7"},
                                                       {"stream", "2"},
                                                       {"logit_bias", "{'a':1}"},
                                                       {"truncation_side", "'up'"},
                                                       {"cache_salt", "''"},
                                                       {"stream_options", "{'include_usage':true}"},
                                                       {"suffix", "'end'"},
                                                       {"best_of", "3"},
                                                       {"kv_transfer_params", "{'a':1}"},
                                                       {"structured_outputs", "{}"}};
  for (const auto& [field, value] : cases) {
    EXPECT_TRUE(refuses(kTextPath, fmt::format("{{'prompt':'a','{}':{}}}", field, value), field));
  }
}

TEST_F(Completions, EchoPutsThePromptAndItsLogprobsFirst) {
  engine.set_script({.text = "c"});
  EXPECT_TRUE(holds(post(kTextPath, "{'prompt':[120,97],'echo':true,'logprobs':1,'max_tokens':0}"),
                    R"({'choices':[{'text':'xac','prompt_logprobs':null,'logprobs':{
      'tokens':['x','a','c'],'text_offset':[0,1,2],'token_logprobs':[null,-0.5,-0.5],
      'top_logprobs':[null,{'a':-0.25},{'a':-0.25,'c':-0.5}]}}]})"_json));
}

TEST_F(Completions, PromptLogprobsAndTokenIds) {
  engine.set_script({.text = "c"});
  EXPECT_TRUE(holds(post(kTextPath, R"({'prompt':'xy','prompt_logprobs':1,'return_token_ids':true,
                                    'logprobs':0,'return_tokens_as_token_ids':true})"),
                    R"({'choices':[{'token_ids':[99],'prompt_token_ids':[120,121],
      'logprobs':{'tokens':['token_id:99']},
      'prompt_logprobs':[null,{'121':{'logprob':-0.5,'rank':7,'decoded_token':'y'},
                               '97':{'logprob':-0.25,'rank':1}}]}]})"_json));
}

TEST_F(Completions, StreamEndsWithUsageOnceAndDone) {
  const json::array events =
      stream(kTextPath,
             "{'prompt':'a','stream':true,'logprobs':0,'stream_options':{'include_usage':true}}");
  EXPECT_TRUE(holds(events, R"([{'choices':[{'text':'He','finish_reason':null}]},
      {'choices':[{'text':'ll','logprobs':{'text_offset':[2,3]}}]},
      {'choices':[{'text':'o','finish_reason':'stop','stop_reason':null}]},
      {'choices':[],'usage':{'completion_tokens':5}},'[DONE]'])"_json));
  EXPECT_FALSE(events.at(0).as_object().contains("usage"));
}

TEST_F(Completions, ARefusedStreamGetsAStatusAndAFailedOneAnEvent) {
  engine.set_script({.refusal = make_error(ErrorKind::kOverloaded, "Full.")});
  const Response refusal = call("POST", kTextPath, {.body = R"({"prompt":"a","stream":true})"});
  EXPECT_EQ(refusal.status, 503);
  EXPECT_EQ(refusal.headers.at(0).first, "Retry-After");

  engine.set_script(
      {.text = "abc", .failure = make_error(ErrorKind::kRequestCrashesWorker, "No.")});
  EXPECT_TRUE(
      holds(stream(kTextPath, "{'prompt':'a','stream':true}"), R"([{'choices':[{'text':'ab'}]},
      {'error':{'message':'No.','type':'request_crashes_worker','code':400}},'[DONE]'])"_json));
}

TEST_F(Completions, EverySpellingOfAConstraintReachesTheEngine) {
  using Kind = text::Constraint::Kind;
  const std::tuple<const char*, Kind, const char*, const char*> cases[] = {
      {"'guided_regex':'a+'", Kind::kRegex, "a+", "guided_regex"},
      {"'guided_json':{'a':0.7}", Kind::kJsonSchema, R"({"a":0.7})", "guided_json"},
      {"'guided_choice':['a']", Kind::kChoice, "", "guided_choice"},
      {"'structured_outputs':{'grammar':'g'}", Kind::kGrammar, "g", "structured_outputs.grammar"},
      {"'structured_outputs':{'json':'{}'}", Kind::kJsonSchema, "{}", "structured_outputs.json"},
      {"'response_format':{'type':'json_object'}", Kind::kJsonSchema, R"({"type":"object"})",
       "response_format"},
      {"'response_format':{'type':'json_schema','json_schema':{'schema':{}}}", Kind::kJsonSchema,
       "{}", "response_format.json_schema.schema"},
      {"'response_format':{'type':'structural_tag'}", Kind::kStructuralTag,
       R"({"type":"structural_tag"})", "response_format"}};
  for (const auto& [field, kind, source, param] : cases) {
    post(kTextPath, fmt::format("{{'prompt':'a',{}}}", field));
    const text::Constraint constraint = engine.last_request().constraint.value();
    EXPECT_EQ(constraint.kind, kind);
    EXPECT_EQ(constraint.source, source);
    EXPECT_EQ(constraint.param, param);
  }
  EXPECT_TRUE(
      refuses(kTextPath, "{'prompt':'a','guided_regex':'a','guided_json':{}}", "guided_regex"));
}

TEST_F(Completions, TheEngineIsToldWhatTheReplyWillCost) {
  post(kTextPath, "{'prompt':'a'}");
  EXPECT_TRUE(engine.last_request().rendering.as_json);
  EXPECT_FALSE(engine.last_request().rendering.repeats_prompt);
  post(kTextPath, "{'prompt':'a','echo':true}");
  EXPECT_TRUE(engine.last_request().rendering.repeats_prompt);
}

TEST_F(Completions, GenerateRepeatsThePromptAndStreamsAllTheTextSoFar) {
  EXPECT_EQ(post("/generate", "{'prompt':'>','n':2}"), "{'text':['>Hello','>Hello']}"_json);

  engine.set_script({.stalls = true});
  Answer answer = service.answer(*find_route("POST", "/generate").route,
                                 {.body = R"({"prompt":">","stream":true})"});
  auto& generation = std::get<Generation>(answer);
  for (const char* expected : {"{\"text\":[\">a\"]}\n", "{\"text\":[\">aa\"]}\n"}) {
    engine.last_mailbox()->put(engine::Delta{.text = "a"});
    generation.collect();
    EXPECT_EQ(std::get<Piece>(generation.render()).bytes, expected);
  }
}

}  // namespace
}  // namespace relight::api
