#include "front/text/templates/turns.h"

#include <string_view>

#include "front/text/chat.h"
#include "front/text/json_fields.h"

namespace relight::text {
namespace {

template <typename... Args>
Error bad_message(size_t index, fmt::format_string<Args...> format, Args&&... args) {
  return invalid_request("messages", "messages[{}]{}.", index,
                         fmt::format(format, std::forward<Args>(args)...));
}

std::optional<std::string> optional_string(const json::value& value) {
  if (!value.is_string()) return std::nullopt;
  return std::string(value.get_string());
}

Result<ContentPart> read_content_part(const json::value& part, size_t index) {
  if (part.is_string()) return ContentPart{.text = std::string(part.get_string())};
  if (is_picture(part)) return ContentPart{.kind = ContentPart::Kind::kPicture};
  const std::string_view type = string_or_empty(field(part, "type"));
  const bool plain = type == "text" || type == "input_text" || type == "output_text";
  const bool refers = type == "tool_reference";
  if (!plain && !refers && type != "refusal" && type != "thinking") {
    return bad_message(
        index, ".content has a part of type \"{:.40}\", but only text and image_url are supported",
        type);
  }
  const std::string_view key = plain ? "text" : refers ? "name" : type;
  std::optional<std::string> text = optional_string(field(part, key));
  if (!text) return bad_message(index, ".content has a part whose \"{}\" is not a string", key);
  return ContentPart{.kind = refers ? ContentPart::Kind::kToolReference : ContentPart::Kind::kText,
                     .text = std::move(*text)};
}

Result<std::vector<ContentPart>> read_content_parts(const json::value& content, size_t index) {
  if (!content.is_string() && !content.is_array() && !content.is_null()) {
    return bad_message(index, ".content must be a string or a list of parts");
  }
  std::vector<ContentPart> parts;
  if (content.is_string()) parts.push_back(TRY(read_content_part(content, index)));
  for (const json::value& part : array_or_empty(content)) {
    parts.push_back(TRY(read_content_part(part, index)));
  }
  return parts;
}

// Claude Code opens its instructions with this line, which gateways pass on. It may change with
// each request, and no prompt would then hit the prefix cache.
void drop_billing_header(std::vector<ContentPart>& parts) {
  std::vector<ContentPart> kept;
  for (ContentPart& part : parts) {
    if (part.text.starts_with("x-anthropic-billing-header")) {
      const size_t line_end = part.text.find('\n');
      if (line_end == std::string::npos) continue;
      part.text.erase(0, line_end + 1);
    }
    kept.push_back(std::move(part));
  }
  parts = std::move(kept);
}

Result<json::array> read_past_calls(const json::value& calls, size_t index) {
  if (!calls.is_array() && !calls.is_null())
    return bad_message(index, ".tool_calls must be a list");
  for (const json::value& call : array_or_empty(calls)) {
    if (!field(field(call, "function"), "name").is_string()) {
      return bad_message(index, ".tool_calls must each have a \"function\" with a \"name\"");
    }
  }
  return array_or_empty(calls);
}

Result<Turn> read_turn(const json::value& message, size_t index) {
  Turn turn{.role = std::string(string_or_empty(field(message, "role"))),
            .name = optional_string(field(message, "name"))};
  if (turn.role.empty()) return bad_message(index, " must be an object with a \"role\"");
  turn.parts = TRY(read_content_parts(field(message, "content"), index));
  if (turn.role == "system") drop_billing_header(turn.parts);
  if (turn.role == "tool") turn.call_id = optional_string(field(message, "tool_call_id"));
  if (turn.role == "assistant") {
    turn.calls = TRY(read_past_calls(field(message, "tool_calls"), index));
    turn.reasoning = optional_string(field(message, "reasoning"));
    if (!turn.reasoning) turn.reasoning = optional_string(field(message, "reasoning_content"));
  }
  return turn;
}

}  // namespace

Result<Turns> read_turns(const json::array& messages, bool takes_pictures) {
  if (messages.empty()) return invalid_request("messages", "messages must not be empty.");
  Turns turns;
  turns.reserve(messages.size());
  size_t pictures = 0;
  for (const json::value& message : messages) {
    Turn turn = TRY(read_turn(message, turns.size()));
    if (turn.has_pictures() && !takes_pictures) {
      return bad_message(turns.size(), ".content has a picture, but only text is supported");
    }
    for (ContentPart& part : turn.parts) {
      if (part.kind == ContentPart::Kind::kPicture) part.picture = pictures++;
    }
    turns.push_back(std::move(turn));
  }
  return turns;
}

}  // namespace relight::text
