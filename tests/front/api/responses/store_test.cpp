#include "front/api/responses/store.h"

#include <thread>

#include "tests/front/api/fixture.h"
#include "tests/support/results.h"

namespace relight::api {
namespace {

class StoredResponses : public ApiTest {
 protected:
  StoredResponses() { settings.reply.store_responses = true; }

  static std::string path_of(const json::value& response) {
    return "/v1/responses/" + std::string(response.at("id").as_string());
  }

  static std::string after(const json::value& response, std::string_view more) {
    return fmt::format("{{'previous_response_id':{},{}}}", to_json(response.at("id")), more);
  }

  Generation start(std::string_view method, std::string_view path, Call call) {
    const RouteMatch match = find_route(method, path);
    call.parameter = match.parameter;
    return std::get<Generation>(service.answer(*match.route, call));
  }

  // Waits for the end of a stream.
  static std::string rest_of(Generation& stream) {
    std::string events;
    for (bool last = false; !last; std::this_thread::yield()) {
      stream.collect();
      const Piece piece = std::get<Piece>(stream.render());
      events += piece.bytes;
      last = piece.last;
    }
    return events;
  }

  json::value start_in_background() {
    const Response response =
        wait(start("POST", "/v1/responses", {.body = R"({"input":"Hi","background":true})"}));
    return must(parse_json(response.body));
  }
};

TEST_F(StoredResponses, AConversationGoesOnWithItsCallsAndWithoutItsInstructions) {
  use_parsers();
  engine.set_script({.text = kThoughtTextAndCall});
  const json::value first = post("/v1/responses", R"({'instructions':'Old','input':'Hi',
      'tools':[{'type':'function','name':'f'}]})");
  EXPECT_EQ(get(path_of(first)), first);

  engine.set_script({.text = "</think>Fine"});
  const json::value second = stream("/v1/responses", after(first, R"('stream':true,
      'input':[{'type':'function_call_output','call_id':'1','output':'Done'}])"))
                                 .back()
                                 .at("response");
  post("/v1/responses", after(second, "'instructions':'New','input':'And?'"));
  EXPECT_TRUE(holds(last_chat().messages, R"([{'role':'system','content':'New'},{'content':'Hi'},
      {'reasoning':'Hm','content':'So','tool_calls':[{'function':{'name':'f'}}]},
      {'role':'tool','content':'Done'},{'role':'assistant','content':'Fine'},{'content':'And?'}])"_json));
}

TEST_F(StoredResponses, OnlyItsOwnKeyFindsOneAndOnlyIfItAskedToStore) {
  const json::value response = post("/v1/responses", "{'input':'Hi'}");
  const std::string path = path_of(response);
  EXPECT_EQ(call("GET", path, {.key = 2}).status, 404);
  EXPECT_EQ(call("POST", path + "/cancel", {.key = 2}).status, 404);
  EXPECT_EQ(call("POST", path + "/cancel").status, 400);
  const std::string body = double_quoted(after(response, "'input':'And?'"));
  EXPECT_EQ(call("POST", "/v1/responses", {.body = body, .key = 2}).status, 404);
  EXPECT_EQ(call("GET", path_of(post("/v1/responses", "{'input':'Hi','store':false}"))).status,
            404);
}

TEST_F(StoredResponses, AnIdThatIsUsedTwiceMakesNoCircle) {
  const json::value first = post("/v1/responses", "{'input':'A','request_id':'same'}");
  post("/v1/responses", after(first, "'input':'B','request_id':'same'"));
  post("/v1/responses", after(first, "'input':'C'"));
  EXPECT_EQ(last_chat().messages.size(), 5);
}

TEST_F(StoredResponses, TheHistoryCountsTowardsTheLimitOfARequest) {
  const json::value first = post("/v1/responses", "{'input':'" + std::string(900, 'a') + "'}");
  settings.http.max_request_bytes = 1000;
  EXPECT_EQ(post("/v1/responses", after(first, "'input':'And?'")).at("error").at("code"), 413);
}

TEST_F(StoredResponses, TheFullestKeyLosesItsLeastRecentConversationFromItsEnd) {
  settings.reply.responses_store_bytes = 55'000;  // Five fit.
  constexpr KeyNumber kLight = 1, kHeavy = 2;
  ResponseStore store(settings.reply);
  const auto put = [&](KeyNumber key, const char* id, std::optional<ResponseSerial> previous = {}) {
    return store.put(key, {.id = id, .previous = previous, .items = std::string(10'000, *id)});
  };
  const auto has = [&](KeyNumber key, const char* id) {
    return static_cast<bool>(store.read(key, id, [](const StoredResponse&) {}));
  };
  put(kLight, "z");
  put(kHeavy, "b", put(kHeavy, "a"));
  for (const char* id : {"c", "d", "e"}) put(kHeavy, id);
  EXPECT_TRUE(has(kLight, "z") && has(kHeavy, "a") && !has(kHeavy, "b"));
  EXPECT_TRUE(store.history(kHeavy, "a", 10'000));
  put(kLight, "y");
  EXPECT_TRUE(has(kLight, "z") && has(kHeavy, "a") && !has(kHeavy, "c"));
  store.put(kLight, {.id = "x", .items = std::string(60'000, 'x')});
  EXPECT_TRUE(has(kLight, "z") && has(kHeavy, "d") && !has(kLight, "x"));
}

TEST_F(StoredResponses, OneInTheBackgroundIsRefusedAtOnceOrCanBeCancelled) {
  engine.set_script({.refusal = invalid_request("input", "Too long.")});
  EXPECT_EQ(start_in_background().at("error").at("param"), "input");

  engine.set_script({.stalls = true});
  const json::value queued = start_in_background();
  EXPECT_TRUE(holds(queued, "{'status':'queued','background':true}"_json));
  EXPECT_EQ(get(path_of(queued)).at("status"), "in_progress");
  EXPECT_EQ(post("/v1/responses", after(queued, "'input':'And?'")).at("error").at("code"), 400);
  EXPECT_FALSE(engine.last_mailbox()->is_abandoned());
  EXPECT_EQ(post(path_of(queued) + "/cancel", "").at("status"), "cancelled");
  EXPECT_TRUE(engine.last_mailbox()->is_abandoned());
}

TEST_F(StoredResponses, AStreamInTheBackgroundOutlivesItsClientAndCanBeTakenUpAgain) {
  engine.set_script({.stalls = true});
  const char* path = "/v1/responses/resp_1";
  start("POST", "/v1/responses",
        {.body = R"({"input":"Hi","background":true,"stream":true,"request_id":"1"})"});
  while (call("GET", path).status == 404) std::this_thread::yield();
  Generation from_start = start("GET", path, {.query = "stream=true"});
  Generation from_ahead = start("GET", path, {.query = "stream=true&starting_after=3"});
  engine.last_mailbox()->put(engine::Delta{.text = "Hello", .finish = engine::FinishReason::kStop});
  engine.last_mailbox()->put(engine::Finished{});

  const std::string all = rest_of(from_start);
  EXPECT_TRUE(all.starts_with("event: response.created"));
  EXPECT_EQ(rest_of(from_ahead), all.substr(all.find("event: response.output_text.delta")));
  EXPECT_EQ(call("GET", path, {.query = "stream=true"}).body, all);
  EXPECT_TRUE(
      holds(get(path), "{'status':'completed','output':[{'content':[{'text':'Hello'}]}]}"_json));
}

TEST_F(StoredResponses, AStreamThatOutgrowsTheStoreIsEnded) {
  settings.reply.responses_store_bytes = 10'000;
  engine.set_script({.stalls = true});
  Generation events =
      start("POST", "/v1/responses", {.body = R"({"input":"Hi","background":true,"stream":true})"});
  engine.last_mailbox()->put(engine::Delta{.text = std::string(10'000, 'a')});
  EXPECT_NE(rest_of(events).find("--responses-store-bytes"), std::string::npos);
}

}  // namespace
}  // namespace relight::api
