#include "tests/front/api/fixture.h"

#include <algorithm>

#include "tests/support/results.h"

namespace relight::api {
namespace {

bool includes(const json::value& actual, const json::value& expected) {
  if (actual.is_array() && expected.is_array()) {
    return std::ranges::equal(actual.get_array(), expected.get_array(), includes);
  }
  if (!actual.is_object() || !expected.is_object()) return actual == expected;
  return std::ranges::all_of(expected.get_object(), [&](const json::key_value_pair& member) {
    const json::value* found = actual.get_object().if_contains(member.key());
    return found != nullptr && includes(*found, member.value());
  });
}

}  // namespace

std::string double_quoted(std::string_view text) {
  std::string replaced(text);
  std::ranges::replace(replaced, '\'', '"');
  return replaced;
}

json::value operator""_json(const char* text, size_t size) {
  return must(parse_json(double_quoted(std::string_view(text, size))));
}

testing::AssertionResult holds(const json::value& actual, const json::value& expected) {
  if (includes(actual, expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_json(actual) << "\nlacks\n" << to_json(expected);
}

Response ApiTest::call(std::string_view method, std::string_view path, Call call) {
  const RouteMatch match = find_route(method, path);
  if (match.route == nullptr) throw std::runtime_error("no such route");
  call.parameter = match.parameter;
  Answer answer = service.answer(*match.route, call);
  auto* generation = std::get_if<Generation>(&answer);
  if (generation == nullptr) return std::get<Response>(answer);
  generation->collect();
  auto output = generation->render();
  const auto* piece = std::get_if<Piece>(&output);
  if (piece == nullptr) return std::get<Response>(output);
  EXPECT_TRUE(piece->last);
  return {.content_type = generation->stream_type(), .body = piece->bytes};
}

json::value ApiTest::get(std::string_view path) { return must(parse_json(call("GET", path).body)); }

json::value ApiTest::post(std::string_view path, std::string_view body) {
  return must(parse_json(call("POST", path, {.body = double_quoted(body)}).body));
}

json::array ApiTest::stream(std::string_view path, std::string_view body) {
  const Response response = call("POST", path, {.body = double_quoted(body)});
  EXPECT_EQ(response.content_type, kEventStreamType) << response.body;
  json::array events;
  std::string_view rest = response.body;
  for (size_t end = 0; (end = rest.find("\n\n")) != rest.npos; rest.remove_prefix(end + 2)) {
    const size_t start = rest.find("data: ") + 6;
    const std::string_view data = rest.substr(start, end - start);
    events.push_back(data == "[DONE]" ? json::value(data) : must(parse_json(data)));
    if (rest.starts_with("event: ")) {
      EXPECT_EQ(events.back().at("type").as_string(), rest.substr(7, rest.find('\n') - 7));
    }
  }
  EXPECT_EQ(rest, "");
  return events;
}

testing::AssertionResult ApiTest::refuses(std::string_view path, std::string_view body,
                                          std::string_view field) {
  const int before = engine.submitted();
  const Response response = call("POST", path, {.body = double_quoted(body)});
  if (response.status == 400 && engine.submitted() == before &&
      response.body.find(fmt::format("'{}'", field)) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << body << " got " << response.status << ' ' << response.body;
}

void ApiTest::use_parsers() { engine.set_parsers({"hermes", "qwen3"}); }

}  // namespace relight::api
