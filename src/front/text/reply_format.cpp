#include "front/text/reply_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "front/text/parsers/markup.h"
#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

std::vector<std::string_view> split_names(std::string_view names) {
  std::vector<std::string_view> each;
  for (size_t at = 0; at < names.size(); at += each.back().size() + 1) {
    each.push_back(names.substr(at, names.find(' ', at) - at));
  }
  return each;
}

template <typename Format>
Result<const Format*> find_format(std::span<const Format> formats, std::string_view flag,
                                  std::string_view name) {
  std::vector<std::string_view> known;
  for (const Format& format : formats) {
    for (const std::string_view each : split_names(format.names)) {
      if (each == name) return &format;
      known.push_back(each);
    }
  }
  std::ranges::sort(known);
  return configuration_error("{} '{}' is not supported. Choose one of: {}; {}; or {}.", flag, name,
                             fmt::join(known, ", "), kOwnParser, kNoParser);
}

bool names_parser(std::string_view flag) {
  return !flag.empty() && flag != kNoParser && flag != kOwnParser;
}

template <typename Format>
const Format* own_format(std::span<const Format> formats, std::string_view family,
                         const Tokenizer& tokenizer, std::string_view chat_template) {
  const auto is_in_template = [&](const Format& format) {
    return !format.token.empty() && chat_template.find(format.token) != chat_template.npos &&
           chat_template.find(format.sign) != chat_template.npos;
  };
  const auto shown = std::ranges::find_if(formats, is_in_template);
  const Result<const Format*> named = find_format(formats, "", family);
  const Format* format = named ? *named : nullptr;
  // Where the two agree, the family's row may know more, such as what blanks to trim.
  const bool agrees = shown != formats.end() && format != nullptr &&
                      format->token == shown->token && format->sign == shown->sign;
  if (shown != formats.end() && !agrees) format = &*shown;
  return format != nullptr && tokenizer.find(format->token) ? format : nullptr;
}

template <typename Format>
const Format* format_of(std::span<const Format> formats, const MessageFormat* messages) {
  return &*std::ranges::find(formats, messages, &Format::messages);
}

// Nobody said that this model reasons, and those of one family differ. So it does only where the
// prompt or the reply says so.
ReasoningFormat only_if_marked(ReasoningFormat format, const ToolFormat* calls) {
  format.opening = Opening::kIfMarked;
  if (format.thinking == Switch::kOffByDefault) format.thinking = Switch::kOnByDefault;
  format.implicit_end = {};
  if (format.messages == nullptr && calls != nullptr) {
    format.implicit_end = trigger_of(calls->spellings[0]);
  }
  return format;
}

}  // namespace

Result<const ToolFormat*> find_tool_format(std::string_view name) {
  return find_format(tool_formats(), "--tool-call-parser", name);
}

Result<const ReasoningFormat*> find_reasoning_format(std::string_view name) {
  return find_format(reasoning_formats(), "--reasoning-parser", name);
}

Result<void> check_parser_names(const ParserNames& flags) {
  const ToolFormat* calls =
      names_parser(flags.tools) ? TRY(find_tool_format(flags.tools)) : nullptr;
  const ReasoningFormat* reasoning =
      names_parser(flags.reasoning) ? TRY(find_reasoning_format(flags.reasoning)) : nullptr;
  if (calls == nullptr || flags.reasoning.empty() || flags.reasoning == kOwnParser ||
      calls->messages == (reasoning != nullptr ? reasoning->messages : nullptr)) {
    return {};
  }
  return configuration_error(
      "--tool-call-parser {} and --reasoning-parser {} read different kinds of reply; leave one "
      "out.",
      flags.tools, flags.reasoning);
}

std::vector<Token> ReplyFormat::special_tokens(const Tokenizer& tokenizer) const {
  std::vector<Token> tokens;
  for (const std::string_view marker : markers_of(calls, reasoning ? &*reasoning : nullptr)) {
    const std::optional<Token> token = tokenizer.find(marker);
    if (token && tokenizer.is_special(*token)) tokens.push_back(*token);
  }
  return tokens;
}

Result<ReplyFormat> choose_reply_format(const ParserNames& flags, const ParserNames& family,
                                        const Tokenizer& tokenizer,
                                        std::string_view chat_template) {
  if (flags.tools == kOwnParser || flags.reasoning == kOwnParser) {
    const auto unless_own = [](std::string_view flag) { return flag == kOwnParser ? "" : flag; };
    ReplyFormat own = TRY(choose_reply_format(
        {unless_own(flags.tools), unless_own(flags.reasoning)}, family, tokenizer, chat_template));
    const bool lacks_calls = flags.tools == kOwnParser && own.calls == nullptr;
    if (!lacks_calls && (flags.reasoning != kOwnParser || own.reasoning)) return own;
    return configuration_error("{} {}: this model shows no format that Relight knows; name one.",
                               lacks_calls ? "--tool-call-parser" : "--reasoning-parser",
                               kOwnParser);
  }
  TRY(check_parser_names(flags));
  const ToolFormat* calls = nullptr;
  const ReasoningFormat* reasoning = nullptr;
  if (names_parser(flags.tools)) calls = TRY(find_tool_format(flags.tools));
  if (names_parser(flags.reasoning)) reasoning = TRY(find_reasoning_format(flags.reasoning));
  if (flags.tools.empty())
    calls = own_format(tool_formats(), family.tools, tokenizer, chat_template);
  if (flags.reasoning.empty()) {
    reasoning = own_format(reasoning_formats(), family.reasoning, tokenizer, chat_template);
  }

  // One format of messages covers both calls and reasoning, so what a flag says decides the other.
  const MessageFormat* of_calls = calls != nullptr ? calls->messages : nullptr;
  const MessageFormat* of_reasoning = reasoning != nullptr ? reasoning->messages : nullptr;
  if (of_calls != of_reasoning && flags.reasoning.empty() && calls != nullptr) {
    reasoning = of_calls != nullptr ? format_of(reasoning_formats(), of_calls) : nullptr;
  } else if (of_calls != of_reasoning && flags.tools.empty()) {
    calls = of_reasoning != nullptr ? format_of(tool_formats(), of_reasoning) : nullptr;
  }

  ReplyFormat format{.calls = calls};
  if (reasoning == nullptr) return format;
  format.reasoning = flags.reasoning.empty() ? only_if_marked(*reasoning, calls) : *reasoning;
  format.forced_end = reasoning->end;
  return format;
}

Result<void> configure_reasoning(ReplyFormat& format, std::string_view start,
                                 std::string_view end) {
  if (start.empty() && end.empty()) return {};
  if (!format.reasoning) {
    return configuration_error("--reasoning-config needs --reasoning-parser with this model.");
  }
  const ReasoningFormat& own = *format.reasoning;
  const std::string_view own_start = without_blanks(own.start);
  const std::string labelled = fmt::format("{}{}", own_start, without_blanks(own.label));
  if (!start.empty() && without_blanks(start) != own_start && without_blanks(start) != labelled) {
    return configuration_error(
        "--reasoning-config: reasoning_start_str must be the reasoning parser's own, '{}'.",
        own_start);
  }
  if (end.empty()) return {};
  if (!without_last_blanks(end).ends_with(own.end)) {
    return configuration_error(
        "--reasoning-config: reasoning_end_str must end with the reasoning parser's own end, '{}'.",
        own.end);
  }
  format.forced_end = without_last_blanks(end);
  return {};
}

}  // namespace relight::text
