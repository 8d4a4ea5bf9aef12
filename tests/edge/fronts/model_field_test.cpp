#include "edge/fronts/model_field.h"

#include <gtest/gtest.h>

namespace relight::edge {
namespace {

TEST(ModelField, OnlyTheBodysOwnMemberCounts) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"({"model":"a"})", "a"},
      {"\xef\xbb\xbf {\r\n \"n\" : 1 , \"model\" :\t\"a\" }", "a"},
      {R"({"prompt":"\\\",\"model\":\"no\\\\","model":"a"})", "a"},
      {R"({"x":{"model":"no"},"y":["model","no",{"model":"no"}],"model":"a"})", "a"},
      {R"({"user":"model","prompt":"no"})", ""},
      {R"({"m\u006fdel":"org\/\u00e9"})", "org/\xc3\xa9"},
      {R"({"model":null,"prompt":"no"})", ""},
      {R"({"model":["no"]})", ""},
      {R"({"model":"cut sho)", ""},
      {R"({"model":"a\)", ""},
      {R"(]]]"model":"no")", ""},
  };
  for (const auto& [body, name] : cases) EXPECT_EQ(model_named_by(body, {}), name) << body;
}

TEST(ModelField, TheQueryServesCallsThatHaveNone) {
  EXPECT_EQ(model_named_by("", "stream=1&model=org%2Fb&x"), "org/b");
  EXPECT_EQ(model_named_by(R"({"model":"a"})", "model=b"), "a");
  EXPECT_EQ(model_named_by("", "supermodel=b"), "");
}

}  // namespace
}  // namespace relight::edge
