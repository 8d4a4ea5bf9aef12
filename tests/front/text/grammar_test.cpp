#include "front/text/grammar.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstring>
#include <latch>
#include <mutex>
#include <random>
#include <thread>

#include "front/text/grammars/trial.h"
#include "front/text/json_fields.h"
#include "tests/front/text/grammar_fixture.h"

namespace relight::text {
namespace {

constexpr const char* kPerson = R"({
    "type": "object", "required": ["age"], "additionalProperties": false,
    "properties": {"age": {"$ref": "#/$defs/Age"}, "name": {"type": "string", "maxLength": 3}},
    "$defs": {"Age": {"type": "integer", "minimum": 0, "maximum": 120}}})";

TEST_F(Grammar, FollowsASchema) {
  check(
      of(Kind::kJsonSchema, kPerson),
      {R"({"age":7})", R"({"age": 120, "name": "東\n"})", "{\n  \"age\": 0\n}"},
      {"{}", R"({"age":121})", R"({"age":1,"name":"long"})", R"({"age":1,"x":1})", R"({"age":1)"});
  check(of(Kind::kJsonSchema, "true"), {"[1, null]", "\"a\""}, {"a"});
}

TEST_F(Grammar, AcceptsKeywordsThatAskForNothing) {
  check(of(Kind::kJsonSchema, R"({"propertyNames": {"type": "string"}, "properties": {
          "uniqueItems": false, "a": {"anyOf": [{"type": "array", "uniqueItems": false}]}}})"),
        {R"({"a": [1, 1]})"}, {R"({"uniqueItems": 1})"});
}

TEST_F(Grammar, FollowsWideSchemas) {
  json::object properties;
  for (int i = 0; i < 1000; ++i) properties[fmt::format("k{}", i)] = json::object{{"const", i}};
  check(of(Kind::kJsonSchema, to_json(json::object{{"properties", properties}})),
        {R"({"k1": 1, "k999": 999})"}, {R"({"k1": 2})"});
}

TEST_F(Grammar, BoundsWhitespace) {
  Constraint constraint = of(Kind::kJsonSchema, kPerson);
  check(constraint, {}, {"{\"age\":\n\n7}", "{\n" + std::string(33, ' ') + "\"age\":7}"});
  constraint.whitespace_pattern = "\\t*";
  check(constraint, {"{\"age\":\t\t7}", "{\"age\":7}"}, {R"({"age": 7})"});
  constraint.disable_any_whitespace = true;
  check(constraint, {R"({"age":7})"}, {R"({"age": 7})", "{\"age\":\t7}"});
}

TEST_F(Grammar, FollowsAPatternOrAChoice) {
  check(of(Kind::kRegex, R"(^\d{2}/[\w.]+\\$)"), {"12/a.b\\"}, {"1/a\\", "12/a", "١٢/a\\"});
  check(of(Kind::kRegex, "a\nb|"), {"a\nb", ""}, {"a"});
  check(of(Kind::kRegex, ""), {""}, {"a"});
  check(of(Kind::kRegex, R"((?=.*\d)(?!0)[\w/"]{2,3})"), {"a1", "1/\""}, {"ab", "01", "a123"});
  check(of(Kind::kGrammar, "start: /(?!AB)[a-z]+/i \"%json /(?=\" # %json /(?!"), {"Ac%json /(?="},
        {"ab%json /(?="});
  check({.kind = Kind::kChoice, .choices = {"a", "ab", "", "\"/.\\\x7F\n東"}},
        {"a", "ab", "", "\"/.\\\x7F\n東"}, {"b", "abb"});
}

TEST_F(Grammar, FollowsLark) {
  check(of(Kind::kGrammar, "start: \"(\" start \")\" | NUMBER\r\nNUMBER: /[0-9]+/\r\n"), {"((12))"},
        {"(1", "()"});
}

TEST_F(Grammar, FollowsGbnf) {
  check(
      of(Kind::kGrammar,
         "\xEF\xBB\xBF# Sums\r\nroot ::= term (ws [-+] ws term)*  # ::= \r\n"
         "term ::= Number\r\n  | \"(\" ws root ws \")\"\r\nNumber ::= [0-9]{1,3}\r\nws ::= \" \"?"),
      {"1", "(1 + (22-3)) -4"}, {"1234", "(1", "1  + 2", ""});
  check(of(Kind::kGrammar, R"(root ::= [a-z]+ "x" ("" | "/\"\n\x41\u6771.") [^\]a-c-] . a-b{2,}
                              a-b ::= "é" | )"),
        {"axxd\n", "ax/\"\nA東.dxéé"}, {"ax]x", "ax-x", "axbx", "ax/\"\nA東!dx"});
}

TEST_F(Grammar, FollowsStructuralTags) {
  const Texts good = {"", "Hi <", R"(Hi <f=a>{"age":1}</f> and <f=b>[]</f>.)"};
  const Texts bad = {"<f=c>", "<f=a>{}</f>", R"(<f=a>{"age":1})", "Hi <f="};
  check(of(Kind::kStructuralTag, std::string(R"({"triggers": ["<f="], "structures": [
          {"begin": "<f=b>", "schema": {"type": "array"}, "end": "</f>"},
          {"begin": "<f=a>", "end": "</f>", "schema": )") +
                                     kPerson + "}]}"),
        good, bad);
  check(of(Kind::kStructuralTag, R"({"format": {"type": "sequence", "elements": [
          {"type": "tag", "begin": "<t>", "content": {"type": "any_text"}, "end": "</t>"},
          {"type": "or", "elements": [
            {"type": "grammar", "grammar": "root ::= [0-9]"},
            {"type": "triggered_tags", "triggers": ["<tool_call>"], "at_least_one": true,
             "stop_after_first": true,
             "tags": [{"begin": "<tool_call>", "end": "</tool_call>",
                       "content": {"type": "regex", "pattern": "a+"}}]}]}]}})"),
        {"<t>x<</t>1", "<t></t><tool_call>aa</tool_call>"},
        {"<t>x</t>", "<t></t></t>1", "<t></t><tool_call>a</tool_call>."});
}

TEST_F(Grammar, RefusesWhatItCannotEnforce) {
  check_refused(of(Kind::kJsonSchema, "[]"), "must be an object");
  check_refused(of(Kind::kJsonSchema, "{"), "JSON");
  check_refused(of(Kind::kRegex, "(?<=a)b"), "look-around");
  check_refused(of(Kind::kRegex, "a\\"), "backslash");
  check_refused(of(Kind::kGrammar, "start: missing"), R"(at 1(8): unknown name: "missing".)");
  check_refused(of(Kind::kGrammar, "root ::= missing"), "'missing' is not defined");
  check_refused(of(Kind::kGrammar, "root ::= \"a\"\nb ::= (\"b\""), "expected ')' on line 2");
  check_refused(of(Kind::kGrammar, "root ::= " + std::string(100'000, '(')), "nested");
  check_refused(of(Kind::kStructuralTag, R"({"format": {"type": "dispatch"}})"), "dispatch");
  check_refused(of(Kind::kRegex, std::string(2 << 20, 'a')), "limit");
}

TEST_F(Grammar, RefusesWhatWouldExhaustTheProcess) {
  // Each of these doubles the number of shapes.
  std::string parts = "{}";
  for (int i = 0; i < 60; ++i) parts += R"(,{"anyOf": [{"minLength": 1}, {"maxLength": 9}]})";
  check_refused(of(Kind::kJsonSchema, R"({"allOf": [)" + parts + "]}"), "too complex");

  std::string chain = "start: a0\n";
  for (int i = 0; i < 50'000; ++i) chain += fmt::format("a{}: a{}\n", i, i + 1);
  check_refused(of(Kind::kGrammar, chain), "too complex");
}

TEST(Trial, OutlastsALockThatAnotherThreadHeldAtTheFork) {
  std::mutex mutex;
  std::latch is_held(1);
  const std::jthread holder([&] {
    const std::scoped_lock lock(mutex);
    is_held.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
  is_held.wait();
  const auto take_it = [&] { const std::scoped_lock lock(mutex); };
  EXPECT_TRUE(run_trial({std::chrono::seconds(1), 1 << 20}, take_it));
}

TEST(Trial, StopsWorkThatNeverEnds) {
  const auto spin = [] {
    for (volatile bool forever = true; forever;) {
    }
  };
  EXPECT_TRUE(fails_with(run_trial({std::chrono::seconds(1), 1 << 20}, spin), "in 1 s"));
}

TEST_F(Grammar, SpecialAndPaddingTokensAreNeverText) {
  const TokenMask mask = must(must(compiler.compile(of(Kind::kRegex, "(?s).+"))).mask());
  EXPECT_EQ(mask.size(), kVocabulary / 32);
  for (const Token token : {kEnd, *tokenizer.find("<s>"), kVocabulary - 1}) {
    EXPECT_FALSE(allows(mask, token)) << token;
  }
  EXPECT_TRUE(allows(mask, *tokenizer.find("<tool_call>")));
}

// Each new grammar is first tried in a child process.
TEST_F(Grammar, OwnersShareNoEntryOfTheCache) {
  const auto compiles_anew = [&](uint64_t owner) {
    rusage before{};
    rusage after{};
    ::getrusage(RUSAGE_CHILDREN, &before);
    must(compiler.compile(of(Kind::kRegex, "owned"), owner));
    ::getrusage(RUSAGE_CHILDREN, &after);
    return std::memcmp(&before, &after, sizeof before) != 0;
  };
  EXPECT_TRUE(compiles_anew(1));
  EXPECT_FALSE(compiles_anew(1));
  EXPECT_TRUE(compiles_anew(2));
}

TEST_F(Grammar, MatchersFromOneCacheAreIndependent) {
  Matcher spoiled = must(compiler.compile(of(Kind::kRegex, "ab")));
  EXPECT_TRUE(fails_with(spoiled.consume(*tokenizer.find("b")), "'field' cannot be followed"));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int n = 1; n < 40; ++n) {
        check(of(Kind::kRegex, "ab"), {"ab"}, {"b"});
        check(of(Kind::kRegex, fmt::format("a{{{}}}", n)), {std::string(n, 'a')}, {""});
      }
    });
  }
}

// Both define "T", differently.
}  // namespace
}  // namespace relight::text
