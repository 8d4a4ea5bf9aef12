#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "front/api/routes.h"
#include "tests/front/api/fake_engine.h"

namespace relight::api {

// A reply that use_parsers() reads as three parts.
inline constexpr const char* kThoughtTextAndCall =
    R"(<think>Hm</think>So<tool_call>{"name":"f","arguments":{"a":1}}</tool_call>)";

// JSON in which ' stands for ", to keep the tests legible.
std::string double_quoted(std::string_view text);
json::value operator""_json(const char* text, size_t size);

// Whether `actual` has all that `expected` has. Lists must be of the same length.
testing::AssertionResult holds(const json::value& actual, const json::value& expected);

class ApiTest : public testing::Test {
 protected:
  // A stream comes back as one body.
  Response call(std::string_view method, std::string_view path, Call call = {});
  json::value get(std::string_view path);
  json::value post(std::string_view path, std::string_view body);
  // Each event's data; [DONE] is that string.
  json::array stream(std::string_view path, std::string_view body);

  // Whether the answer is a 400 that names `field`, and the engine saw nothing.
  testing::AssertionResult refuses(std::string_view path, std::string_view body,
                                   std::string_view field);

  text::Chat last_chat() const { return std::get<text::Chat>(engine.last_request().prompts.at(0)); }
  void use_parsers();

  options::Settings settings;
  FakeEngine engine;
  Service service{engine, settings};
};

}  // namespace relight::api
