#include "front/text/reply_parser.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <random>

#include "common/base/utf8.h"
#include "front/text/json_fields.h"
#include "front/text/parsers/scanning.h"
#include "tests/front/text/fixtures.h"
#include "tests/front/text/parsing.h"
#include "tests/support/results.h"

namespace relight::text {
namespace {

using Piece = ReplyPiece::Kind;

// Reasoning is in «», content is bare, and a call is ⟦name arguments⟧.
std::string show(const ReplyPieces& pieces) {
  std::string text;
  for (const ReplyPiece& piece : pieces) {
    if (piece.kind == Piece::kReasoning) text += "«" + piece.text + "»";
    if (piece.kind == Piece::kContent) text += piece.text;
    if (piece.kind == Piece::kCallName) text += "⟦" + piece.text + "⟧";
    if (piece.kind == Piece::kCallArguments) {
      text.insert(text.size() - std::string_view("⟧").size(), " " + piece.text);
    }
  }
  return text;
}

struct Case {
  std::string_view format;
  std::string_view reply;
  std::optional<std::string_view> parsed;  // Nothing if the reply is all content.
  std::string_view reasoning;
};

const std::vector<Case> kCases = {
    {"hermes", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"東\"}}\n</tool_call>",
     R"(⟦f {"s": "東"}⟧)"},
    {"hermes",
     "Wait.\n<tool_call>{\"name\":\"f\",\"arguments\":{}}</tool_call>\n<tool_call>{\"name\":\"g\"}",
     "Wait.\n⟦f {}⟧⟦g {}⟧"},
    {"hermes",
     R"(<tool_call>{"arguments": {"a": [1]}, "id": 7, "name": "\u0066"}</tool_call> Done)",
     R"(⟦f {"a": [1]}⟧ Done)"},
    {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": "}\"</tool_call>\\"}}</tool_call>)",
     R"(⟦f {"s": "}\"</tool_call>\\"}⟧)"},
    {"hermes", R"(<tool_call>{"name": "f", "arguments": "{\"i\": 1}"}</tool_call>)",
     R"(⟦f {"i": 1}⟧)"},
    {"hermes", R"(<tool_call>{"name": "f", "arguments": null}</tool_)", "⟦f {}⟧"},
    {"hermes", R"(<tool_call>{"name": "f", "arguments": {"i": 1}</tool_call>)", R"(⟦f {"i": 1}⟧)"},
    {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": "Par)", R"(⟦f {"s": "Par⟧)"},
    {"hermes", R"(<tool_call>{"name": "f", "argu)", "⟦f⟧"},
    {"hermes", R"(<<tool_call><tool_call>{"name": "g"})", "<<tool_call>⟦g {}⟧"},
    {"hermes", R"(<tool_call>{"name": "wea)"},
    {"hermes", R"(<tool_call>{"name": 3}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"},
    {"hermes", "Write <tool_call> and </tool_call>, if 1 < 2 <tool_"},
    {"hermes", " \n"},

    {"granite", R"(<|tool_call|>[{"name": "f", "arguments": {"i": 1}}, {"name": "g"}])",
     R"(⟦f {"i": 1}⟧⟦g {}⟧)"},
    {"granite", R"(<tool_call> [{"arguments": {}, "name": "g"}] )", "⟦g {}⟧"},
    {"granite", "<|tool_call|>[]"},
    {"granite", R"([{"name": "f", "arguments": {}}])"},

    {"llama3_json", R"({"name": "f", "parameters": {"i": 1}}; {"name": "g", "arguments": {}})",
     R"(⟦f {"i": 1}⟧⟦g {}⟧)"},
    {"llama3_json", R"(<|python_tag|>{"type": "function", "name": "h", "parameters": {}})",
     "⟦h {}⟧"},
    {"llama3_json", R"(Sure: {"name": "g", "parameters": {}})", "Sure: ⟦g {}⟧"},
    {"llama3_json", R"({"name": "Ada", "parameters": {}})"},
    {"llama3_json", R"({"name": "f", "age": 3} {"name": "g"} {})"},
    {"llama3_json", "int main() { return 0; }"},

    {"mistral", R"([TOOL_CALLS] [{"name": "f", "arguments": {"i": 1}, "id": "abcdefghi"}])",
     R"(⟦f {"i": 1}⟧)"},
    {"mistral",
     R"(On it[TOOL_CALLS]f[ARGS]{"i": 1}[TOOL_CALLS]g{}[TOOL_CALLS]f[CALL_ID]a1[ARGS]{})",
     R"(On it⟦f {"i": 1}⟧⟦g {}⟧⟦f {}⟧)"},
    {"mistral", R"([TOOL_CALLS]f[ARGS]{"i)", R"(⟦f {"i⟧)"},
    {"mistral", "[1] [TOOL_CALLS] is a token {}"},

    {"pythonic",
     R"x( [f(i=-1, s="a, b)", x=2.5e+1), g(), f(b=True, list=[None, (1,), {'k': 'é'}])])x",
     R"x(⟦f {"i": -1, "s": "a, b)", "x": 2.5e+1}⟧⟦g {}⟧)x"
     R"(⟦f {"b": true, "list": [null, [1], {"k": "é"}]}⟧)"},
    {"pythonic", R"x([f(s='it\'s\n\u00e9\ud83d\ude80\d', t='''a')''', u=''),])x",
     R"x(⟦f {"s": "it's\n\u00e9\ud83d\ude80\\d", "t": "a')", "u": ""}⟧)x"},
    {"pythonic", R"([f(s='\x41\101\U0001F680\xg', i=0x1F, x=-.5, n=+1_000, z=007)])",
     R"(⟦f {"s": "\u0041\u0041\ud83d\ude80\\xg", "i": 31, "x": -0.5, "n": 1000, "z": 7}⟧)"},
    {"llama4_pythonic", "<|python_start|>[g()]<|python_end|>", "⟦g {}⟧"},
    {"lfm2", "<|tool_call_start|>[f(s='it's', from=1)]<|tool_call_end|> So g(a=1).",
     R"(⟦f {"s": "it's", "from": 1}⟧ So g(a=1).)"},
    {"lfm2", "<|tool_call_start|>[f(i=1, list=[2, oops])]", R"(⟦f {"i": 1, "list": [2]}⟧oops])])"},
    {"pythonic", "[g(), f(i=", "⟦g {}⟧ f(i="},
    {"pythonic", "[f(x) for x in y]"},
    {"pythonic", "[f(i=1) for x in y]"},
    {"pythonic", "[f(i=open('x'))]"},
    {"pythonic", "[link](url) [g()]"},

    {"qwen3_coder",
     "Go.\n<tool_call>\n<function=f>\n<parameter=s>\n\n\"1\" "
     "<é>\n\n</parameter>\n<parameter=i>\n2\n"
     "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</"
     "tool_call>",
     R"(Go.
⟦f {"s": "\n\"1\" <é>\n", "i": 2}⟧⟦g {}⟧)"},
    {"qwen3_xml",
     "<function=f><parameter=b>True<parameter=x>1.5<parameter=list>['a']<parameter=i>many"
     "<parameter=maybe>null<parameter=point>{\"x\": 1}<parameter=level>2<parameter=loop>1"
     "<parameter=other>3</function>",
     R"(⟦f {"b": true, "x": 1.5, "list": ["a"], "i": "many", "maybe": null, "point": {"x": 1}, )"
     R"("level": 2, "loop": "1", "other": "3"}⟧)"},
    {"qwen3_coder", "<tool_call><function=f><parameter=maybe>7</parameter></tool_call>",
     R"(⟦f {"maybe": "7"}⟧)"},
    {"qwen3_coder", "<tool_call><function=f><parameter=s>\nPar", R"(⟦f {"s": "Par⟧)"},
    {"qwen3_coder", "<tool_call><function=g> <b>no", "⟦g {}⟧ <b>no"},
    {"qwen3_coder", "<tool_call>{} <function=></tool_call>"},

    {"qwen3_coder",
     "<function=f><parameter=level>3</parameter><parameter=x>-0.10</parameter><parameter=i>"
     "18446744073709551616</parameter><parameter=maybe>None</parameter></function>",
     R"(⟦f {"level": "3", "x": -0.10, "i": 18446744073709551616, "maybe": null}⟧)"},
    // A parameter that is left open, one that was not declared, and text between two calls.
    {"qwen3_coder",
     "<function=f>\n<parameter=s>\na\n<parameter=i>\n1\n</parameter>\n<parameter=new>\nb\n"
     "</parameter>\n</function>\nAnd\n<function=f>\n<parameter=s>\nc\n</parameter>\n</function>",
     "⟦f {\"s\": \"a\", \"i\": 1, \"new\": \"b\"}⟧\nAnd\n⟦f {\"s\": \"c\"}⟧"},
    // Strings that hold a whole call, half of one, and the end of one.
    {"qwen3_coder",
     "<function=f>\n<parameter=s>\n<function=f>\n<parameter=i>\n1\n</parameter>\n<parameter=b>\n2\n"
     "</parameter>\n</function>\n</parameter>\n</function>",
     R"(⟦f {"s": "<function=f>\n<parameter=i>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n)"
     R"(</function>"}⟧)"},
    {"qwen3_coder",
     "<function=f>\n<parameter=s>\nSee <parameter=i>\n</parameter>\n<parameter=i>\n1\n"
     "</parameter>\n</function>",
     R"(⟦f {"s": "See <parameter=i>", "i": 1}⟧)"},
    {"qwen3_coder",
     "<function=f>\n<parameter=s>\na\n</parameter>\n</function>\n</tool_call>\nb\n</parameter>\n"
     "</function>",
     R"(⟦f {"s": "a\n</parameter>\n</function>\n</tool_call>\nb"}⟧)"},

    {"glm47", "Write <tool_call> and </tool_call>."},
    {"glm45", "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>\n1 </arg_value>\n</tool_call>",
     R"(⟦f {"s": "\n1 "}⟧)"},
    {"minimax_m2", R"(<minimax:tool_call><invoke name="g"></invoke></minimax:tool_call>Done)",
     "⟦g {}⟧Done"},

    {"gemma4",
     R"(<|tool_call>call:f{s:<|"|>a<|"|>b}<|"|>,New York:cold,<|"|>a:b<|"|>:[]}<tool_call|>)",
     R"(⟦f {"s": "a<|\"|>b}", "New York": "cold", "a:b": []}⟧)"},
    {"gemma4", R"(<|tool_call>:f{s:<|"|>Par)", R"(⟦f {"s": "Par⟧)"},
    {"functiongemma", "<start_function_call>call:f{s:<escape>1<escape>,i:1}<end_function_call>",
     R"(⟦f {"s": "1", "i": 1}⟧)"},
    {"kimi_k2",
     "<|tool_calls_section_begin|> <|tool_call_begin|> functions.a.b:7 <|tool_call_argument_begin|>"
     "<|tool_call_end|><|tool_call_begin|>g:8<|tool_call_argument_begin|>{}",
     "⟦a.b {}⟧⟦g {}⟧"},
    {"phi4_mini_json", R"(Use functools. functools[{"name": "g", "arguments": {"a": [1]}}])",
     R"(Use functools. ⟦g {"a": [1]}⟧)"},
    {"granite-20b-fc", R"(<function_call> {"name": "g", "arguments": {}})", "⟦g {}⟧"},

    {"openai",
     "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>analysis to=python code"
     "<|message|>1<|end|><|start|>assistant<|channel|>commentary<|message|>Wait<|end|><|start|>"
     R"(assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"s":"<|call|>"})"
     "<|call|>",
     "«Hm\n1»Wait⟦f {\"s\":\"<|call|>\"}⟧", "openai_gptoss"},
    {"", "<|channel|>final <|constrain|>json<|message|>{}<|return|>", "{}", "openai_gptoss"},
    {"openai", "<|channel|>analysis<|message|>Hm<|end|><|start|>assis", "«Hm»", "openai_gptoss"},
    {"openai", "today", "today", "openai_gptoss"},
    {"muse",
     " to=self<|message|>Hm<|eom|><|start|>assistant to=g.g<|message|><atem:function_calls>"
     R"(<atem:invoke name="g.g"></atem:invoke><|eom|><|start|>assistant to=user<|message|>Yes)",
     "«Hm»⟦g {}⟧Yes", "muse"},

    {"gemma4", "<|channel>thought\nHm\n<|tool_call>call:g{}", "«Hm»⟦g {}⟧", "gemma4"},
    {"", "<|channel>thought", "", "gemma4"},
    {"", " Yes<channel|>", " Yes<channel|>", "gemma4"},
    {"", "<think>Hm</think>Yes", "«Hm»Yes", "mistral"},
    {"", "Here's my thought process: Hm. Here is my response: Yes", "« Hm. » Yes", "granite"},
    {"", "Here is my answer", "Here is my answer", "granite"},
    {"", "Hm\n</think>\nYes\n", "«Hm»Yes\n", "granite_thinking_parser"},
    {"", "Hm</think>Yes", "<think>Hm</think>Yes", "minimax_m2_append_think"},
    {"hermes", "\n<think>\nHm <b>\n</think>\n\nYes </think>", "«\nHm <b>\n»\n\nYes </think>",
     "deepseek_r1"},
    {"hermes", "Hm</think>Yes", "«Hm»Yes", "deepseek_r1"},
    {"hermes", "</think>Yes", "Yes", "deepseek_r1"},
    {"hermes", " <thin air </thi", "« <thin air </thi»", "deepseek_r1"},
    {"hermes", R"(<think><tool_call>{"name": "g"})", R"(«<tool_call>{"name": "g"}»)",
     "deepseek_r1"},
    {"hermes", R"(<think>Hm<tool_call>{"name": "g"})", "«Hm»⟦g {}⟧", "qwen3"},
    {"hermes", "<think>Hm</think>\n\n<tool_call>{\"name\": \"g\"}", "«Hm»⟦g {}⟧", "qwen3"},
};

TEST(ReplyParser, ReadsEachFormat) {
  for (const Case& each : kCases) {
    EXPECT_EQ(show(parse(plan_of(each.format, each.reasoning), each.reply)),
              each.parsed.value_or(each.reply))
        << each.format << ": " << each.reply;
  }
}

// A case's reply, with up to three of its spans dropped or replaced by spans of any reply.
std::string damaged(std::string reply, std::mt19937& random) {
  const auto characters = [](std::string_view text) { return split(text, [] { return 1; }); };
  for (uint32_t edits = random() % 4; edits > 0; --edits) {
    const std::string before = reply;
    std::vector<std::string_view> parts = characters(before);
    const std::vector<std::string_view> other = characters(kCases[random() % kCases.size()].reply);
    const size_t at = random() % (parts.size() + 1);
    parts.erase(parts.begin() + at, parts.begin() + std::min(parts.size(), at + random() % 8));
    const size_t from = random() % other.size();
    parts.insert(parts.begin() + at, other.begin() + from,
                 other.begin() + std::min(other.size(), from + random() % 24));
    reply.clear();
    for (const std::string_view part : parts) reply += part;
  }
  return reply;
}

TEST(ReplyParser, DeltasJoinToTheWholeReplyHoweverItIsSplit) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  int with_calls = 0;
  for (int round = 0; round < 4000; ++round) {
    const Case& each = kCases[round % kCases.size()];
    const std::string reply = damaged(std::string(each.reply), random);
    SCOPED_TRACE(std::string(each.format) + ": " + reply);
    const ReplyPlan plan = plan_of(each.format, each.reasoning);
    const ReplyPieces whole = parse(plan, reply);
    const size_t longest = 1 + random() % 12;
    const ReplyPieces deltas = stream(plan, split(reply, [&] { return random() % (longest + 1); }));
    ASSERT_EQ(join(deltas), whole);

    bool in_call = false;
    bool has_call = false;
    for (const ReplyPiece& delta : deltas) {
      ASSERT_FALSE(delta.text.empty());
      ASSERT_EQ(to_valid_utf8(delta.text), delta.text);
      ASSERT_TRUE(in_call || delta.kind != Piece::kCallArguments);
      in_call = delta.kind == Piece::kCallName || delta.kind == Piece::kCallArguments;
      has_call |= in_call;
    }
    with_calls += has_call ? 1 : 0;
    if (!has_call && each.reasoning.empty()) {
      ASSERT_EQ(show(whole), reply);
    }
  }
  EXPECT_GT(with_calls, 1000);
}

TEST(ReplyParser, SendsTextAndArgumentsWithoutWaitingForTheEnd) {
  const auto so_far = [](std::string_view format, std::string_view text) {
    ReplyPieces pieces;
    make_reply_parser(plan_of(format))->feed(text, pieces);
    return show(pieces);
  };
  EXPECT_EQ(so_far("hermes", "One <tool"), "One ");
  EXPECT_EQ(so_far("hermes", R"(<tool_call>{"name": "f", "arguments": {"s)"), R"(⟦f {"s⟧)");
  EXPECT_EQ(so_far("llama3_json", R"({"city": "Par)"), R"({"city": "Par)");
  EXPECT_EQ(so_far("qwen3_coder", "<function=f><parameter=s>\na\n"), R"(⟦f {"s": "a⟧)");
  EXPECT_EQ(so_far("gemma4", "<|tool_call>call:f{s:<|\"|>a<"), R"(⟦f {"s": "a⟧)");
}

TEST(ReplyParser, DeepNestingIsHarmless) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_EQ(show(parse(plan_of("pythonic"), "[f(a=" + deep + ")]")), "[f(a=" + deep + ")]");
  EXPECT_EQ(
      show(parse(plan_of("qwen3_coder"), "<function=f><parameter=list>" + deep + "</function>")),
      "⟦f {\"list\": \"" + deep + "\"}⟧");
}

// Each of these would take minutes if every repetition made the parser read the rest again.
TEST(ReplyParser, RepeatedFalseStartsTakeLinearTime) {
  constexpr size_t kCount = 3000;
  const auto repeated = [](std::string_view text) {
    std::string all;
    for (size_t i = 0; i < kCount; ++i) all += text;
    return all;
  };
  const std::string unclosed = repeated("<function=h><parameter=a>1<parameter=b>2</function>");
  EXPECT_EQ(parse(plan_of("qwen3_coder"), unclosed).size(), 2 * kCount);
  const std::string nested = repeated(R"({"id": )");
  EXPECT_EQ(show(parse(plan_of("llama3_json"), nested + "<")), nested + "<");
}

TEST(ReplyParser, BareArgumentsAreTheWholeReply) {
  const ReplyPlan plan{.calls = &bare_arguments_format(), .tools = {{"f"}}};
  EXPECT_EQ(show(parse(plan, R"({"i": 1})")), R"(⟦f {"i": 1}⟧)");
  EXPECT_EQ(show(parse(plan, "")), "⟦f⟧");
}

TEST(ReplyParser, APromptCanOpenOrCloseTheReasoning) {
  const ReasoningFormat& qwen = *must(find_reasoning_format("qwen3"));
  EXPECT_EQ(qwen.opening_after("assistant\n<think>\n\n</think>\n\n"), Opening::kNever);
  EXPECT_EQ(qwen.opening_after("</think> assistant\n<think>\n"), Opening::kAlready);
  EXPECT_EQ(qwen.opening_after(""), Opening::kPresumed);
  const ReasoningFormat& gemma = *must(find_reasoning_format("gemma4"));
  EXPECT_EQ(gemma.opening_after("<tool_response|><|channel>thought\n"), Opening::kAlready);
  EXPECT_EQ(gemma.opening_after("model\n"), Opening::kIfMarked);
}

std::string text_of(const ReplyPieces& pieces, Piece kind) {
  std::string text;
  for (const ReplyPiece& piece : pieces) text += piece.kind == kind ? piece.text : "";
  return std::string(without_blanks(text));
}

TEST(ReplyParser, ReadsWhatPublishedTemplatesRenderCutAtEveryByte) {
  const json::object fixture = must(read_json_object(kFixtures / "replies.json"));
  for (const auto& [name, model] : fixture.at("models").as_object()) {
    SCOPED_TRACE(std::string(name));
    ReplyPlan plan =
        plan_of(model.at("tool_parser").as_string(), model.at("reasoning_parser").as_string());
    if (plan.reasoning) {
      plan.reasoning->opening = plan.reasoning->opening_after(model.at("prompt").as_string());
    }
    const std::string_view reply = model.at("reply").as_string();
    const ReplyPieces whole = parse(plan, reply);
    EXPECT_EQ(text_of(whole, Piece::kReasoning), string_or_empty(model.at("reasoning")));
    EXPECT_EQ(text_of(whole, Piece::kContent), string_or_empty(model.at("content")));
    ASSERT_EQ(text_of(whole, Piece::kCallName), model.at("calls") == 2 ? "fg" : "f") << show(whole);

    const std::string arguments =
        std::ranges::find(whole, Piece::kCallArguments, &ReplyPiece::kind)->text;
    EXPECT_EQ(must(parse_json(arguments)), must(parse_json(fixture.at("arguments").as_string())));
    for (const char* digits : {" 25000000000000000001,", " 0.9238795325112867}"}) {
      EXPECT_NE(arguments.find(digits), arguments.npos) << arguments;
    }

    EXPECT_EQ(join(stream(plan, split(reply, [] { return 1; }))), whole);
    // A reply that stops at any byte has no name that the whole has not.
    for (const std::string_view last : split(reply, [] { return 1; })) {
      const ReplyPieces part = parse(plan, reply.substr(0, last.data() - reply.data()));
      ASSERT_TRUE(text_of(whole, Piece::kCallName).starts_with(text_of(part, Piece::kCallName)));
    }
  }
}

}  // namespace
}  // namespace relight::text
