#include "front/text/parsers/formats.h"

#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

constexpr std::string_view kObjectCall = R"({"name": "$NAME", "arguments": $ARGUMENTS})";

constexpr Spelling list_of_objects(std::string_view open, bool is_rare = false) {
  return {.open = open,
          .call = kObjectCall,
          .separator = ", ",
          .close = "]",
          .notation = JsonCall(),
          .is_rare = is_rare};
}

constexpr Spelling kCallList[] = {list_of_objects("[")};
constexpr Spelling kBareArguments[] = {{.call = "$ARGUMENTS"}};

constexpr Spelling kHermes[] = {
    {.call = "<tool_call>\n{\"name\": \"$NAME\", \"arguments\": $ARGUMENTS}\n</tool_call>",
     .separator = "\n",
     .notation = JsonCall()},
};

constexpr TaggedArguments kQwenParameters = {"<parameter=", ">\n", "\n</parameter>\n"};
constexpr Spelling kQwenXml[] = {
    {.call = "<tool_call>\n<function=$NAME>\n$ARGUMENTS</function>\n</tool_call>",
     .separator = "\n",
     .notation = kQwenParameters},
    {.call = "<function=$NAME>\n$ARGUMENTS</function>\n</tool_call>",
     .separator = "\n",
     .notation = kQwenParameters,
     .is_rare = true},
};

constexpr Spelling kGranite[] = {list_of_objects("<|tool_call|>["),
                                 list_of_objects("<tool_call>[", /*is_rare=*/true)};
constexpr Spelling kGranite20b[] = {
    {.call = R"(<function_call> {"name": "$NAME", "arguments": $ARGUMENTS})",
     .separator = "\n",
     .notation = JsonCall()},
};
constexpr Spelling kPhi4[] = {list_of_objects("functools[")};

constexpr std::string_view kLlamaCall = R"({"name": "$NAME", "parameters": $ARGUMENTS})";
constexpr std::string_view kLlamaTypedCall =
    R"({"type": "function", "name": "$NAME", "parameters": $ARGUMENTS})";
constexpr Spelling kLlamaJson[] = {
    {.call = kLlamaCall, .separator = "; ", .notation = JsonCall(), .unmarked = R"(\{\s*"name")"},
    {.open = "<|python_tag|>",
     .call = kLlamaCall,
     .separator = "; ",
     .notation = JsonCall(),
     .is_rare = true},
    {.call = kLlamaTypedCall,
     .separator = "; ",
     .notation = JsonCall(),
     .unmarked = R"(\{\s*"type"\s*:\s*"function")",
     .is_rare = true},
    {.open = "<|python_tag|>",
     .call = kLlamaTypedCall,
     .separator = "; ",
     .notation = JsonCall(),
     .is_rare = true},
};

constexpr Spelling python_list(std::string_view open, std::string_view close,
                               std::string_view unmarked = {}, bool is_rare = false) {
  return {.open = open,
          .call = "$NAME$ARGUMENTS",
          .separator = ", ",
          .close = close,
          .notation = LiteralArguments{.brackets = "()", .assign = "="},
          .unmarked = unmarked,
          .is_rare = is_rare};
}
constexpr Spelling kPythonic[] = {python_list("[", "]", R"(\[\s*[^\s(\]]+\s*\()")};
constexpr Spelling kLlama4Pythonic[] = {
    kPythonic[0], python_list("<|python_start|>[", "]<|python_end|>", {}, /*is_rare=*/true)};
constexpr Spelling kLfm2[] = {python_list("<|tool_call_start|>[", "]<|tool_call_end|>")};

constexpr Spelling kMistral[] = {
    {.call = "[TOOL_CALLS]$NAME[ARGS]$ARGUMENTS"},
    {.call = "[TOOL_CALLS]$NAME[CALL_ID]$ID[ARGS]$ARGUMENTS"},
    list_of_objects("[TOOL_CALLS]["),
    list_of_objects("[TOOL_CALLS] ["),
    {.call = "[TOOL_CALLS]$NAME$ARGUMENTS", .is_rare = true},
};

constexpr Spelling kGemma4[] = {
    {.call = "<|tool_call>call:$NAME$ARGUMENTS<tool_call|>",
     .notation = LiteralArguments{"{}", ":", "<|\"|>", /*sorts_keys=*/true}},
    {.call = "<|tool_call>:$NAME$ARGUMENTS<tool_call|>",
     .notation = LiteralArguments{"{}", ":", "<|\"|>", /*sorts_keys=*/true},
     .is_rare = true},
};
constexpr Spelling kFunctionGemma[] = {
    {.call = "<start_function_call>call:$NAME$ARGUMENTS<end_function_call>",
     .notation = LiteralArguments{"{}", ":", "<escape>", /*sorts_keys=*/true}},
};

constexpr Spelling kDeepSeekV3[] = {
    {.open = "<｜tool▁calls▁begin｜>",
     .call = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$NAME\n```json\n$ARGUMENTS\n```"
             "<｜tool▁call▁end｜>",
     .separator = "\n",
     .close = "<｜tool▁calls▁end｜>"},
};
constexpr Spelling kDeepSeekV31[] = {
    {.open = "<｜tool▁calls▁begin｜>",
     .call = "<｜tool▁call▁begin｜>$NAME<｜tool▁sep｜>$ARGUMENTS<｜tool▁call▁end｜>",
     .close = "<｜tool▁calls▁end｜>"},
};

constexpr Spelling kKimiK2[] = {
    {.open = "<|tool_calls_section_begin|>",
     .call = "<|tool_call_begin|>functions.$NAME:$ID<|tool_call_argument_begin|>$ARGUMENTS"
             "<|tool_call_end|>",
     .close = "<|tool_calls_section_end|>"},
    {.open = "<|tool_calls_section_begin|>",
     .call = "<|tool_call_begin|>$NAME:$ID<|tool_call_argument_begin|>$ARGUMENTS<|tool_call_end|>",
     .close = "<|tool_calls_section_end|>",
     .is_rare = true},
};

// GLM 4.7's, then 4.5's. vLLM gives both names one parser, so recipes use either for both.
constexpr Spelling kGlm[] = {
    {.call = "<tool_call>$NAME$ARGUMENTS</tool_call>",
     .notation = TaggedArguments{"<arg_key>", "</arg_key><arg_value>", "</arg_value>"}},
    {.call = "<tool_call>$NAME$ARGUMENTS\n</tool_call>",
     .separator = "\n",
     .notation = TaggedArguments{"\n<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"}},
};

constexpr Spelling kMiniMaxM2[] = {
    {.open = "<minimax:tool_call>\n",
     .call = "<invoke name=\"$NAME\">\n$ARGUMENTS</invoke>\n",
     .close = "</minimax:tool_call>",
     .notation = TaggedArguments{"<parameter name=\"", "\">", "</parameter>\n"}},
};

constexpr std::string_view kHarmonyEnds[] = {"<|end|>", "<|call|>", "<|return|>"};
constexpr std::string_view kHarmonyStarts[] = {"<|start|>", "<|channel|>"};
constexpr std::string_view kHarmonyAnswers[] = {"<|channel|>final",
                                                "<|channel|>final <|constrain|>json"};
constexpr std::string_view kHarmonyCalls[] = {
    "<|channel|>commentary to=functions.$NAME <|constrain|>json",
    "<|channel|>commentary to=functions.$NAME json",
    "<|channel|>analysis to=functions.$NAME <|constrain|>json",
    " to=functions.$NAME<|channel|>commentary <|constrain|>json",
    " to=functions.$NAME<|channel|>commentary json",
};
constexpr MessageFormat kHarmony = {.body = "<|message|>",
                                    .next = "<|end|><|start|>assistant",
                                    .ends = kHarmonyEnds,
                                    .header_starts = kHarmonyStarts,
                                    .last_token = "<|call|>",
                                    .reasoning = "<|channel|>analysis",
                                    .aside = "<|channel|>commentary",
                                    .answers = kHarmonyAnswers,
                                    .calls = kHarmonyCalls};

constexpr std::string_view kMuseEnds[] = {"<|eom|>", "<|eot|>"};
constexpr std::string_view kMuseStarts[] = {"<|start|>"};
constexpr std::string_view kMuseAnswers[] = {" to=user"};
constexpr std::string_view kMuseCalls[] = {" to=$NAME"};
constexpr MessageFormat kMuse = {.body = "<|message|>",
                                 .next = "<|eom|><|start|>assistant",
                                 .ends = kMuseEnds,
                                 .header_starts = kMuseStarts,
                                 .last_token = "<|eot|>",
                                 .reasoning = " to=self",
                                 .aside = " to=commentary",
                                 .answers = kMuseAnswers,
                                 .calls = kMuseCalls};
constexpr Spelling kAtem[] = {
    {.open = "<atem:function_calls>\n",
     .call = "<atem:invoke name=\"$NAME\">\n$ARGUMENTS</atem:invoke>\n",
     .close = "</atem:function_calls>",
     .notation = TaggedArguments{"<atem:parameter name=\"", "\">", "</atem:parameter>\n"}},
};

constexpr ToolFormat kToolFormats[] = {
    {.names = "qwen3_coder qwen3_xml granite_toolcall_parser",
     .spellings = kQwenXml,
     .token = "<tool_call>",
     .sign = "<function="},
    {.names = "glm47 glm45", .spellings = kGlm, .token = "<arg_key>"},
    {.names = "granite", .spellings = kGranite, .token = "<|tool_call|>"},
    {.names = "hermes qwen3_json granite4", .spellings = kHermes, .token = "<tool_call>"},
    {.names = "granite-20b-fc", .spellings = kGranite20b},
    {.names = "llama3_json llama4_json", .spellings = kLlamaJson, .token = "<|python_tag|>"},
    {.names = "pythonic", .spellings = kPythonic},
    {.names = "llama4_pythonic", .spellings = kLlama4Pythonic},
    {.names = "lfm2", .spellings = kLfm2, .token = "<|tool_call_start|>"},
    {.names = "phi4_mini_json", .spellings = kPhi4},
    {.names = "mistral",
     .spellings = kMistral,
     .token = "[TOOL_CALLS]",
     .ids = CallIds::kNineCharacters},
    {.names = "gemma4", .spellings = kGemma4, .token = "<|tool_call>"},
    {.names = "functiongemma", .spellings = kFunctionGemma, .token = "<start_function_call>"},
    {.names = "deepseek_v3",
     .spellings = kDeepSeekV3,
     .token = "<｜tool▁calls▁begin｜>",
     .sign = "```json"},
    {.names = "deepseek_v31", .spellings = kDeepSeekV31, .token = "<｜tool▁calls▁begin｜>"},
    {.names = "kimi_k2",
     .spellings = kKimiK2,
     .token = "<|tool_calls_section_begin|>",
     .ids = CallIds::kNumbered},
    {.names = "minimax_m2", .spellings = kMiniMaxM2, .token = "<minimax:tool_call>"},
    {.names = "openai", .spellings = kBareArguments, .token = "<|channel|>", .messages = &kHarmony},
    {.names = "muse_glimmer muse musespark",
     .spellings = kAtem,
     .token = "<|message|>",
     .sign = "<atem:invoke",
     .messages = &kMuse},
};

constexpr ReasoningFormat kReasoningFormats[] = {
    {.names = "openai_gptoss",
     .start = "<|channel|>analysis<|message|>",
     .end = kHarmony.next,
     .opening = Opening::kIfMarked,
     .token = "<|channel|>",
     .messages = &kHarmony},
    {.names = "muse_glimmer muse musespark",
     .start = " to=self<|message|>",
     .end = kMuse.next,
     .opening = Opening::kIfMarked,
     .token = "<|message|>",
     .sign = "to=self",
     .messages = &kMuse},
    {.names = "gemma4",
     .start = "<|channel>",
     .end = "<channel|>",
     .label = "thought\n",
     .implicit_end = "<|tool_call>",
     .opening = Opening::kIfMarked,
     .trims_end = true,
     .token = "<|channel>"},
    {.names = "mistral",
     .start = "[THINK]",
     .end = "[/THINK]",
     .other_start = "<think>",
     .other_end = "</think>",
     .implicit_end = "[TOOL_CALLS]",
     .opening = Opening::kIfMarked,
     .trims_end = true,
     .token = "[THINK]"},
    {.names = "granite",
     .start = "Here is my thought process:",
     .end = "Here is my response:",
     .other_start = "Here's my thought process:",
     .other_end = "Here's my response:",
     .opening = Opening::kIfMarked,
     .token = {}},
    {.names = "kimi_k2",
     .implicit_end = "<|tool_calls_section_begin|>",
     .thinking = Switch::kOnByDefault,
     .trims_end = true,
     .sign = "<|tool_calls_section_begin|>"},
    {.names = "glm45 glm47",
     .implicit_end = "<tool_call>",
     .thinking = Switch::kOnByDefault,
     .trims_end = true,
     .sign = "<arg_key>"},
    {.names = "minimax_m2",
     .implicit_end = "<minimax:tool_call>",
     .trims_end = true,
     .sign = "<minimax:tool_call>"},
    {.names = "qwen3", .implicit_end = "<tool_call>", .thinking = Switch::kOnByDefault},
    {.names = "nemotron_v3",
     .implicit_end = "<tool_call>",
     .thinking = Switch::kOnByDefault,
     .trims_end = true},
    {.names = "granite_thinking_parser",
     .implicit_end = "<tool_call>",
     .thinking = Switch::kOnByDefault,
     .trims_end = true,
     .trims_answer = true},
    {.names = "deepseek_r1"},
    {.names = "deepseek_v3", .thinking = Switch::kOffByDefault},
    {.names = "holo2", .thinking = Switch::kOnByDefault},
    {.names = "minimax_m2_append_think", .stays_in_content = true},
};

}  // namespace

Opening ReasoningFormat::opening_after(std::string_view prompt) const {
  prompt = without_last_blanks(prompt);
  // Every prompt of messages ends as reasoning does, with the start of the next.
  if (prompt.ends_with(end) && messages == nullptr) return Opening::kNever;
  const std::string_view labelled = without_last_blanks(label);
  if (prompt.ends_with(labelled)) prompt.remove_suffix(labelled.size());
  return prompt.ends_with(start) ? Opening::kAlready : opening;
}

std::span<const ToolFormat> tool_formats() { return kToolFormats; }

std::span<const ReasoningFormat> reasoning_formats() { return kReasoningFormats; }

const ToolFormat& call_list_format() {
  static constexpr ToolFormat kFormat = {.spellings = kCallList};
  return kFormat;
}

const ToolFormat& bare_arguments_format() {
  static constexpr ToolFormat kFormat = {.spellings = kBareArguments};
  return kFormat;
}

}  // namespace relight::text
