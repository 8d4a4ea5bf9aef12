#include "front/text/conversation.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/json_fields.h"

namespace relight::text {
namespace {

using Texts = std::vector<std::string_view>;

template <typename... Args>
Error bad_message(size_t index, fmt::format_string<Args...> format, Args&&... args) {
  return invalid_request("messages", "messages[{}]{}.", index,
                         fmt::format(format, std::forward<Args>(args)...));
}

Result<std::string_view> text_of_part(const json::value& part, size_t index) {
  if (part.is_string()) return string_or_empty(part);
  const std::string_view type = string_or_empty(field(part, "type"));
  const bool plain = type == "text" || type == "input_text" || type == "output_text";
  if (!plain && type != "refusal" && type != "thinking") {
    return bad_message(index, ".content has a part of type \"{:.40}\", but only text is supported",
                       type);
  }
  const std::string_view key = plain ? "text" : type;
  if (!field(part, key).is_string()) {
    return bad_message(index, ".content has a part whose \"{}\" is not a string", key);
  }
  return string_or_empty(field(part, key));
}

Result<Texts> texts_of(const json::value& content, size_t index) {
  if (content.is_string()) return Texts{string_or_empty(content)};
  if (!content.is_array() && !content.is_null()) {
    return bad_message(index, ".content must be a string or a list of parts");
  }
  Texts texts;
  for (const json::value& part : array_or_empty(content)) {
    texts.push_back(TRY(text_of_part(part, index)));
  }
  return texts;
}

void append_joined(std::string& out, std::string_view separator, std::string_view text) {
  if (!out.empty() && !text.empty()) out += separator;
  out += text;
}

std::string as_string(const Texts& texts) {
  std::string joined;
  for (const std::string_view text : texts) append_joined(joined, "\n", text);
  return joined;
}

json::array as_parts(const Texts& texts) {
  json::array parts;
  for (const std::string_view text : texts) {
    parts.push_back(json::object{{"type", "text"}, {"text", text}});
  }
  return parts;
}

// Arguments that a model once got wrong stay in the history, and refusing them would refuse every
// later turn. So they become an empty object.
json::object arguments_of(const json::value& function) {
  const json::value& arguments = field(function, "arguments");
  if (arguments.is_object()) return arguments.get_object();
  Result<json::value> parsed = parse_json(string_or_empty(arguments));
  return parsed && parsed->is_object() ? std::move(parsed->get_object()) : json::object();
}

Result<void> add_assistant_fields(const json::value& message, size_t index, json::object& out) {
  const json::value& given = field(message, "tool_calls");
  if (!given.is_array() && !given.is_null())
    return bad_message(index, ".tool_calls must be a list");
  json::array calls = array_or_empty(given);
  for (json::value& call : calls) {
    const json::value& function = field(call, "function");
    if (!field(function, "name").is_string()) {
      return bad_message(index, ".tool_calls must each have a \"function\" with a \"name\"");
    }
    json::object arguments = arguments_of(function);
    call.get_object()["function"].get_object()["arguments"] = std::move(arguments);
  }
  if (!calls.empty()) out["tool_calls"] = std::move(calls);

  for (const char* key : {"reasoning_content", "reasoning"}) {
    if (!field(message, key).is_string()) continue;
    out["reasoning"] = field(message, key);
    out["reasoning_content"] = field(message, key);
  }
  return {};
}

Result<json::object> convert(const json::value& message, size_t index, TemplateTraits traits) {
  std::string_view role = string_or_empty(field(message, "role"));
  if (role.empty()) return bad_message(index, " must be an object with a \"role\"");
  if (role == "developer" && !traits.developer_role) role = "system";

  json::object out;
  out["role"] = role;
  const Texts texts = TRY(texts_of(field(message, "content"), index));
  if (traits.content_parts && role != "tool") {
    out["content"] = as_parts(texts);
  } else {
    out["content"] = as_string(texts);
  }
  if (role == "assistant") TRY(add_assistant_fields(message, index, out));
  if (role == "tool" && field(message, "tool_call_id").is_string()) {
    out["tool_call_id"] = field(message, "tool_call_id");
  }
  if (field(message, "name").is_string()) out["name"] = field(message, "name");
  return out;
}

bool has_role(const json::value& message, std::string_view role) {
  return string_or_empty(field(message, "role")) == role;
}

// Many templates take one system message, and only in first place.
Result<json::array> merge_system_messages(json::array conversation) {
  const auto is_system = [](const json::value& message) { return has_role(message, "system"); };
  if (std::none_of(conversation.begin() + 1, conversation.end(), is_system)) return conversation;
  std::string instructions;
  json::array merged(1);
  for (json::value& message : conversation) {
    if (is_system(message)) {
      append_joined(instructions, "\n\n", as_string(TRY(texts_of(field(message, "content"), 0))));
    } else {
      merged.push_back(std::move(message));
    }
  }
  merged[0] = json::object{{"role", "system"}, {"content", instructions}};
  return merged;
}

}  // namespace

Result<json::array> to_conversation(const json::array& messages, TemplateTraits traits) {
  if (messages.empty()) return invalid_request("messages", "messages must not be empty.");
  json::array conversation;
  conversation.reserve(messages.size());
  bool has_developer = false;
  for (const json::value& message : messages) {
    conversation.push_back(TRY(convert(message, conversation.size(), traits)));
    has_developer |= has_role(message, "developer");
  }
  if (!has_developer || traits.developer_role) return conversation;
  return merge_system_messages(std::move(conversation));
}

}  // namespace relight::text
