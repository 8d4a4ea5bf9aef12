#include <gtest/gtest.h>
#include <regex.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <random>

#include "front/text/grammar.h"
#include "front/text/grammars/replies.h"
#include "front/text/json_fields.h"
#include "tests/front/text/grammar_fixture.h"
#include "tests/front/text/marker_tokenizer.h"
#include "tests/front/text/parsing.h"

namespace relight::text {
namespace {

const std::vector<Tool>& strict_tools() {
  static const std::vector<Tool> tools = {{"get", must(parse_json(R"({
        "properties": {
          "text": {"type": "string"},
          "code": {"type": "string", "pattern": "^[a-z]{2}-[0-9]{1,3}$"},
          "count": {"type": "integer", "minimum": 10, "maximum": 99},
          "level": {"enum": [1, "2", "high", null, "it's"]},
          "maybe": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]},
          "odd: <key>": {"type": "boolean"}},
        "required": ["text", "count"]})")),
                                           true},
                                          {"get.more", must(parse_json(R"({
        "properties": {
          "either": {"anyOf": [{"type": "string", "minLength": 1, "maxLength": 9000},
                                {"$ref": "#/$defs/Tree"},
                               {"type": "number", "minimum": 5, "maximum": 6}]},
          "tags": {"type": "array", "items": {"enum": ["a", "b", true]}, "uniqueItems": true},
          "tree": {"$ref": "#/$defs/Tree"}},
        "required": ["either"],
        "additionalProperties": {"type": "boolean"},
        "$defs": {"Tree": {
          "type": "object", "required": ["name"], "additionalProperties": false,
          "properties": {"name": {"type": "string"},
                         "kids": {"type": "array", "maxItems": 1,
                                  "items": {"$ref": "#/$defs/Tree"}}}}}})")),
                                           true},
                                          {"rest", nullptr, true},
                                          {"loose", must(parse_json(R"({
        "properties": {"a": {"type": "object"}}})"))}};
  return tools;
}

bool has_type(const json::value& value, std::string_view type) {
  return (type == "string" && value.is_string()) || (type == "null" && value.is_null()) ||
         (type == "boolean" && value.is_bool()) || (type == "integer" && value.is_int64()) ||
         (type == "number" && value.is_number()) || (type == "array" && value.is_array()) ||
         (type == "object" && value.is_object());
}

bool has_match(const char* text, const char* pattern) {
  regex_t compiled;
  ::regcomp(&compiled, pattern, REG_EXTENDED);
  const bool found = ::regexec(&compiled, text, 0, nullptr, 0) == 0;
  ::regfree(&compiled);
  return found;
}

// For the keywords above.
bool obeys(const json::value& value, const json::value& schema, const json::value& root) {
  if (!schema.is_object()) return schema != false;
  const auto inner = [&](const json::value& part) { return obeys(value, part, root); };
  const double size = value.is_array() ? value.get_array().size()
                                       : std::ranges::count_if(string_or_empty(value), [](char c) {
                                           return (c & 0xC0) != 0x80;
                                         });
  bool ok = true;
  for (const auto& [key, rule] : schema.get_object()) {
    const json::array& list = array_or_empty(rule);
    if (key == "$ref") ok &= inner(root.at_pointer(string_or_empty(rule).substr(1)));
    if (key == "anyOf") ok &= std::ranges::any_of(list, inner);
    if (key == "enum") ok &= std::ranges::count(list, value) > 0;
    if (key == "type") ok &= has_type(value, rule.as_string());
    if (!ok) return false;
    if (key == "minimum") ok &= value.to_number<double>() >= rule.to_number<double>();
    if (key == "maximum") ok &= value.to_number<double>() <= rule.to_number<double>();
    if (key == "minLength") ok &= size >= rule.to_number<double>();
    if (key == "maxLength" || key == "maxItems") ok &= size <= rule.to_number<double>();
    if (key == "pattern") ok &= has_match(value.as_string().c_str(), rule.as_string().c_str());
    if (key != "required") continue;
    for (const json::value& name : list) ok &= value.as_object().contains(name.as_string());
  }
  for (const json::value& item : array_or_empty(value)) {
    ok &= obeys(item, field(schema, "items"), root);
    ok &= !schema.get_object().contains("uniqueItems") ||
          std::ranges::count(value.get_array(), item) == 1;
  }
  if (!value.is_object() || !schema.get_object().contains("properties")) return ok;
  for (const auto& [key, member] : value.get_object()) {
    const json::value& declared = field(field(schema, "properties"), key);
    const json::value& others = field(schema, "additionalProperties");
    ok &= declared.is_null() ? !others.is_null() && obeys(member, others, root)
                             : obeys(member, declared, root);
  }
  return ok;
}

// A tokenizer and its grammars.
struct Vocabulary {
  explicit Vocabulary(const std::vector<std::string_view>& special)
      : tokenizer(tokenizer_with(special)), compiler(tokenizer, tokenizer.size(), {kEnd}) {}

  Result<Matcher> compile(const ReplyPlan& plan, const ReplyRules& rules = {}) const {
    return compiler.compile(TRY(reply_constraint(plan, rules, tokenizer)));
  }

  bool accepts(const ReplyPlan& plan, std::string_view text, const ReplyRules& rules = {}) const {
    Matcher matcher = must(compile(plan, rules));
    for (const Token token : must(tokenizer.encode(text, false))) {
      if (!allows(must(matcher.mask()), token)) return false;
      must(matcher.consume(token));
    }
    return allows(must(matcher.mask()), kEnd);
  }

  Tokenizer tokenizer;
  GrammarCompiler compiler;
};

// A model that picks at random, and likes the format's markup and words that are not strings. When
// it tires, it prefers whatever closes something.
class Babbler {
 public:
  Babbler(const Vocabulary& vocabulary, const ReplyPlan& plan) : tokenizer_(vocabulary.tokenizer) {
    std::vector<std::string_view> closers = {"\"", "'", "}", "]", ")", "=", ":"};
    std::vector<std::string_view> words = markers_of(plan.calls, nullptr);
    words.insert(words.end(), {"null", "7", "\n", "["});
    for (const Spelling& spelling : plan.calls->spellings) {
      words.insert(words.end(), {spelling.open, spelling.call.substr(0, spelling.call.find('$'))});
      closers.insert(closers.end(), {tail_of(spelling), spelling.close});
      if (const auto* tagged = std::get_if<TaggedArguments>(&spelling.notation)) {
        closers.insert(closers.end(), {tagged->before_value, tagged->after_value});
      }
      if (const auto* literal = std::get_if<LiteralArguments>(&spelling.notation)) {
        closers.push_back(literal->quote);
      }
    }
    if (plan.messages() != nullptr) closers.push_back(plan.messages()->next);
    for (const std::string_view word : closers) closers_.push_back(encode(word));
    words.insert(words.end(), closers.begin(), closers.end());
    for (const std::string_view word : words) {
      phrases_.push_back(encode(word));
      // And spelled out, even where it is a special token.
      if (word.size() < 2) continue;
      Phrase& spelled = phrases_.emplace_back(encode(word.substr(0, 1)));
      std::ranges::copy(encode(word.substr(1)), std::back_inserter(spelled));
    }
  }

  // Nothing, if the reply cannot be brought to an end.
  std::optional<std::string> reply(Matcher matcher, std::mt19937& random) const {
    std::vector<Token> tokens;
    std::span<const Token> phrase;
    while (tokens.size() < 5000) {
      const TokenMask mask = must(matcher.mask());
      const bool is_tired = tokens.size() > 120;
      const std::vector<Phrase>& liked = is_tired ? closers_ : phrases_;
      if (!phrase.empty() && !allows(mask, phrase[0])) phrase = {};
      for (int tries = is_tired ? 20 : 1; phrase.empty() && tries > 0; --tries) {
        phrase = liked[random() % liked.size()];
        if (!phrase.empty() && !allows(mask, phrase[0])) phrase = {};
      }
      Token token = phrase.empty() ? random() % tokenizer_.size() : phrase[0];
      while (!allows(mask, token)) token = (token + 1) % tokenizer_.size();
      if (token == kEnd || (allows(mask, kEnd) && random() % (is_tired ? 2 : 40) == 0)) {
        return tokenizer_.decode(tokens, false);
      }
      if (!phrase.empty()) phrase = phrase.subspan(1);
      must(matcher.consume(token));
      tokens.push_back(token);
    }
    return std::nullopt;
  }

 private:
  using Phrase = std::vector<Token>;

  Phrase encode(std::string_view text) const { return must(tokenizer_.encode(text, false)); }

  const Tokenizer& tokenizer_;
  std::vector<Phrase> phrases_;
  std::vector<Phrase> closers_;
};

enum class Mode : uint8_t { kAuto, kOneRequired, kRequired, kBesideSchema };

// Gives the number of calls.
size_t check_reply(const ReplyPlan& plan, Mode mode, const std::string& reply) {
  SCOPED_TRACE(reply);
  const ReplyPieces pieces = parse(plan, reply);
  size_t calls = 0;
  std::string content;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].kind == ReplyPiece::Kind::kContent) content += pieces[i].text;
    if (pieces[i].kind != ReplyPiece::Kind::kCallName) continue;
    ++calls;
    const auto tool = std::ranges::find(plan.tools, pieces[i].text, &Tool::name);
    const Result<json::value> given = parse_json(i + 1 < pieces.size() ? pieces[i + 1].text : "");
    const bool is_call = tool != plan.tools.end() && given && given->is_object();
    EXPECT_TRUE(is_call) << pieces[i].text;
    if (!is_call || !tool->strict) continue;
    EXPECT_TRUE(tool->parameters.is_null() ? given->as_object().empty()
                                           : obeys(*given, tool->parameters, tool->parameters))
        << to_json(*given);
  }
  if (mode == Mode::kAuto) return calls;
  EXPECT_TRUE(mode != Mode::kOneRequired || calls == 1);
  if (calls > 0) {
    EXPECT_EQ(content, "");
  } else {
    EXPECT_EQ(mode, Mode::kBesideSchema);
    const Result<json::value> answer = parse_json(content);
    EXPECT_TRUE(answer && field(*answer, "name").is_string()) << content;
  }
  return calls;
}

const Constraint kNamedThing = {
    .source = R"({"type": "object", "properties": {"name": {"type": "string"}},
                  "required": ["name"], "additionalProperties": false})",
    .param = "response_format"};

TEST(ReplyGrammar, EverySampleEndsAndIsReadAsCallsThatObeyTheirSchemas) {
  constexpr int kSamples = 3;
  const Vocabulary vocabularies[] = {Vocabulary({}), Vocabulary(every_marker())};
  std::vector<const ToolFormat*> formats = {&call_list_format()};
  for (const ToolFormat& format : tool_formats()) formats.push_back(&format);
  std::mt19937 random(GTEST_FLAG_GET(random_seed));  // 0, unless --gtest_random_seed is given.
  size_t calls_by_choice = 0;
  for (const ToolFormat* format : formats) {
    for (const Vocabulary& vocabulary : vocabularies) {
      ReplyPlan plan = plan_of(*format);
      plan.tools = strict_tools();
      const Babbler babbler(vocabulary, plan);
      for (const Mode mode :
           {Mode::kAuto, Mode::kOneRequired, Mode::kRequired, Mode::kBesideSchema}) {
        const bool is_forced = mode == Mode::kOneRequired || mode == Mode::kRequired;
        if (format == &call_list_format() && !is_forced) continue;
        SCOPED_TRACE(fmt::format("{}, mode {}", format->names, static_cast<int>(mode)));
        plan.guidance = mode == Mode::kAuto ? Guidance::kTextThenCalls : Guidance::kCallsOrAnswer;
        const Matcher start = must(vocabulary.compile(
            plan, {.answer = mode == Mode::kBesideSchema ? &kNamedThing : nullptr,
                   .parallel = mode != Mode::kOneRequired}));
        for (int sample = 0; sample < kSamples; ++sample) {
          const std::optional<std::string> reply = babbler.reply(start.clone(), random);
          ASSERT_TRUE(reply);
          const size_t calls = check_reply(plan, mode, *reply);
          if (!is_forced) calls_by_choice += calls;
          ASSERT_FALSE(HasFailure());
        }
      }
    }
  }
  EXPECT_GE(calls_by_choice, 15 * kSamples);
}

TEST(ReplyGrammar, AcceptsWhatPublishedTemplatesRender) {
  const Vocabulary vocabularies[] = {Vocabulary({}), Vocabulary(every_marker())};
  const json::object fixture = must(read_json_object(kFixtures / "replies.json"));
  for (const auto& [name, model] : fixture.at("models").as_object()) {
    ReplyPlan plan = plan_of(*must(find_tool_format(model.at("tool_parser").as_string())));
    plan.guidance = Guidance::kTextThenCalls;
    plan.tools = {{"f", must(parse_json(R"({"properties": {
        "b": {"type": "boolean"}, "i": {"type": "integer"}, "list": {"type": "array"},
        "maybe": {"type": "null"}, "s": {"type": "string"}, "x": {"type": "number"}}})")),
                   true},
                  {"g", nullptr, true}};
    for (const Vocabulary& vocabulary : vocabularies) {
      EXPECT_TRUE(vocabulary.accepts(plan, model.at("plain_calls").as_string())) << name;
    }
  }
}

TEST(ReplyGrammar, AnAnswerMayBeginAsAnUnmarkedCallDoes) {
  const Vocabulary vocabulary({});
  ReplyPlan plan = plan_of("llama3_json");
  plan.guidance = Guidance::kCallsOrAnswer;
  const ReplyRules rules{.answer = &kNamedThing};
  EXPECT_TRUE(vocabulary.accepts(plan, R"({"name": "fred"})", rules));
  EXPECT_TRUE(vocabulary.accepts(plan, R"({"name": "f", "parameters": {}})", rules));
  EXPECT_FALSE(vocabulary.accepts(plan, R"({"name": "fred", "parameters": {}})", rules));
}

TEST(ReplyGrammar, AStrictStringMayHoldMarkupAndBeLong) {
  const Vocabulary vocabulary({});
  ReplyPlan plan = plan_of("qwen3_coder");
  plan.guidance = Guidance::kCallsOrAnswer;
  plan.tools = {{"f", must(parse_json(R"({"properties": {
      "s": {"type": "string", "minLength": 1000, "maxLength": 5000}}})")),
                 true}};
  const std::string text = std::string(1000, 'a') + "</parameter>\n<parameter=s>\n</function>";
  const std::string reply = fmt::format(
      "<tool_call>\n<function=f>\n<parameter=s>\n{}\n</parameter>\n</function>\n</tool_call>",
      text);
  EXPECT_TRUE(vocabulary.accepts(plan, reply));
  EXPECT_EQ(string_or_empty(must(parse_json(parse(plan, reply).at(1).text)).at("s")), text);
}

TEST(ReplyGrammar, TakesAThousandTools) {
  ReplyPlan plan{.calls = &call_list_format(), .guidance = Guidance::kCallsOrAnswer};
  for (int i = 0; i < 1000; ++i) {
    const json::value schema = {{"properties", {{"n", {{"const", i}}}}}};
    plan.tools.push_back({fmt::format("f{}", i), schema, true});
  }
  const Vocabulary vocabulary({});
  EXPECT_TRUE(vocabulary.accepts(plan, R"([{"name": "f999", "arguments": {"n": 999}}])"));
  EXPECT_FALSE(vocabulary.accepts(plan, R"([{"name": "f999", "arguments": {"n": 99}}])"));
}

TEST(ReplyGrammar, WhatAFormatCannotWriteIsRefused) {
  const Vocabulary vocabulary({});
  ReplyPlan plan = plan_of("qwen3_coder");
  plan.guidance = Guidance::kTextThenCalls;
  plan.tools = {{"f", must(parse_json(R"({"required": ["a>b"]})")), true}};
  const Result<Matcher> refused = vocabulary.compile(plan);
  ASSERT_TRUE(fails_with(refused, "a>b"));
  EXPECT_EQ(refused.error().param, "tools");
  plan.tools[0].parameters = {{"type", "string"}};
  EXPECT_TRUE(fails_with(vocabulary.compile(plan), "'f'"));
}

}  // namespace
}  // namespace relight::text
