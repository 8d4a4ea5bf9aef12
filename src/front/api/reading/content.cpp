#include "front/api/reading/content.h"

#include <utility>

namespace relight::api {

void Content::add_text(std::string_view text) {
  if (!text.empty()) parts_.push_back(json::object{{"type", "text"}, {"text", text}});
}

void Content::add_tool_reference(std::string_view name) {
  parts_.push_back(json::object{{"type", "tool_reference"}, {"name", name}});
}

void Content::add_picture(std::string_view url) {
  parts_.push_back(json::object{{"type", "image_url"}, {"image_url", url}});
}

json::value Content::take() {
  if (parts_.empty()) return json::string();
  json::value* text = parts_.front().get_object().if_contains("text");
  if (parts_.size() == 1 && text != nullptr) return std::move(*text);
  return std::move(parts_);
}

json::object chat_message(std::string_view role, json::value content) {
  json::object message{{"role", role}};
  message["content"] = std::move(content);
  return message;
}

json::object tool_result(std::string_view call_id, json::value content) {
  json::object message = chat_message("tool", std::move(content));
  message["tool_call_id"] = call_id;
  return message;
}

json::object tool_call(std::string_view id, std::string_view name, std::string_view arguments) {
  return {
      {"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

}  // namespace relight::api
