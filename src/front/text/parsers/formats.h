#pragma once

// One parser for each family's way of writing calls. CALL is {"name": ..., "arguments": {...}}.

#include <memory>
#include <vector>

#include "front/text/reply_parser.h"

namespace relight::text {

// <tool_call>CALL</tool_call>
std::unique_ptr<ReplyParser> make_hermes_parser(const std::vector<Tool>& tools);
// <|tool_call|>[CALL, ...]
std::unique_ptr<ReplyParser> make_granite_parser(const std::vector<Tool>& tools);
// <|python_tag|>CALL; CALL. Without the tag, only an offered tool's name makes JSON a call.
std::unique_ptr<ReplyParser> make_llama_parser(const std::vector<Tool>& tools);
// [TOOL_CALLS][CALL, ...] or [TOOL_CALLS]name[ARGS]{...}
std::unique_ptr<ReplyParser> make_mistral_parser(const std::vector<Tool>& tools);
// [f(a=1), g(b="x")]
std::unique_ptr<ReplyParser> make_pythonic_parser(const std::vector<Tool>& tools);
// <tool_call><function=f><parameter=a>1</parameter></function></tool_call>
std::unique_ptr<ReplyParser> make_qwen_xml_parser(const std::vector<Tool>& tools);

}  // namespace relight::text
