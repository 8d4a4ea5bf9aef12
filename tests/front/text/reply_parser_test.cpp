#include "front/text/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "common/base/utf8.h"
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
  std::string_view parsed;  // Empty if the reply is all content.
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
     R"x(⟦f {"i":-1,"s":"a, b)","x":25.0}⟧⟦g {}⟧⟦f {"b":true,"list":[null,[1],{"k":"é"}]}⟧)x"},
    {"pythonic", R"x([f(s='it\'s\n\u00e9\ud83d\ude80\d', t='''a')''', u=''),])x",
     R"x(⟦f {"s":"it's\né🚀\\d","t":"a')","u":""}⟧)x"},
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
     R"(⟦f {"b": true, "x": 1.5, "list": ["a"], "i": "many", "maybe": null, "point": {"x":1}, )"
     R"("level": 2, "loop": "1", "other": "3"}⟧)"},
    {"qwen3_coder", "<tool_call><function=f><parameter=maybe>7</parameter></tool_call>",
     R"(⟦f {"maybe": "7"}⟧)"},
    {"qwen3_coder", "<tool_call><function=f><parameter=s>\nPar", R"(⟦f {"s": "Par⟧)"},
    {"qwen3_coder", "<tool_call><function=g> <b>no", "⟦g {}⟧ <b>no"},
    {"qwen3_coder", "<tool_call>{} <function=></tool_call>"},

    {"required", R"([{"name": "f", "arguments": {"s": "]"}}, {"name": "g", "arguments": {}}])",
     R"(⟦f {"s": "]"}⟧⟦g {}⟧)"},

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

ReplyPieces parse(std::string_view format, std::string_view reasoning, std::string_view reply) {
  return join(stream(*make_parser(format, reasoning), {&reply, 1}));
}

TEST(ReplyParser, ReadsEachFormat) {
  for (const Case& each : kCases) {
    EXPECT_EQ(show(parse(each.format, each.reasoning, each.reply)),
              each.parsed.empty() ? each.reply : each.parsed)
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
  for (int round = 0; round < 6000; ++round) {
    const Case& each = kCases[round % kCases.size()];
    const std::string reply = damaged(std::string(each.reply), random);
    SCOPED_TRACE(std::string(each.format) + ": " + reply);
    const ReplyPieces whole = parse(each.format, each.reasoning, reply);
    const size_t longest = 1 + random() % 12;
    const ReplyPieces deltas = stream(*make_parser(each.format, each.reasoning),
                                      split(reply, [&] { return random() % (longest + 1); }));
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
  EXPECT_GT(with_calls, 1500);
}

TEST(ReplyParser, SendsTextAndArgumentsWithoutWaitingForTheEnd) {
  const auto so_far = [](std::string_view format, std::string_view text) {
    ReplyPieces pieces;
    make_parser(format, "")->feed(text, pieces);
    return show(pieces);
  };
  EXPECT_EQ(so_far("hermes", "One <tool"), "One ");
  EXPECT_EQ(so_far("hermes", R"(<tool_call>{"name": "f", "arguments": {"s)"), R"(⟦f {"s⟧)");
  EXPECT_EQ(so_far("llama3_json", R"({"city": "Par)"), R"({"city": "Par)");
  EXPECT_EQ(so_far("qwen3_coder", "<function=f><parameter=s>\na\n"), R"(⟦f {"s": "a⟧)");
}

TEST(ReplyParser, DeepNestingIsHarmless) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_EQ(show(parse("pythonic", "", "[f(a=" + deep + ")]")), "[f(a=" + deep + ")]");
  EXPECT_EQ(show(parse("qwen3_coder", "", "<function=f><parameter=list>" + deep + "</function>")),
            "⟦f {\"list\": \"" + deep + "\"}⟧");
}

TEST(ReplyParser, ANamedCallIsTheWholeReply) {
  const std::vector<std::string_view> parts = {"{\"i\"", ": 1}"};
  EXPECT_EQ(show(join(stream(*make_named_call_parser("f"), parts))), R"(⟦f {"i": 1}⟧)");
  EXPECT_EQ(show(join(stream(*make_named_call_parser("f"), {}))), "⟦f⟧");
}

TEST(ReplyParser, APromptCanCloseTheReasoning) {
  const ReasoningFormat& format = *must(find_reasoning_format("qwen3"));
  EXPECT_TRUE(format.is_closed_by("assistant\n<think>\n\n</think>\n\n"));
  EXPECT_FALSE(format.is_closed_by("</think> assistant\n<think>\n"));
  EXPECT_FALSE(format.is_closed_by(""));
}

TEST(ReplyParser, AnUnknownNameGetsTheKnownOnes) {
  EXPECT_TRUE(fails_with(find_tool_format("hermez"), "hermes, llama3_json"));
  EXPECT_TRUE(fails_with(find_reasoning_format("r1"), "deepseek_r1, qwen3"));
}

}  // namespace
}  // namespace relight::text
