#include "front/api/writing/json_text.h"

namespace relight::api {

char JsonText::open(std::optional<std::string_view> key) {
  const char closer = text_.back();
  const bool first = empty();
  text_.pop_back();
  if (!first) text_ += ',';
  if (key) {
    append_json_string(text_, *key);
    text_ += ':';
  }
  return closer;
}

JsonText JsonText::of_arguments(std::string_view arguments) {
  const Result<json::value> parsed = parse_json(arguments);
  JsonText object(parsed && parsed->is_object() ? arguments : "{}");
  // In valid JSON these stand only between tokens, and in a stream they would end the event.
  std::erase_if(object.text_, [](char c) { return c == '\n' || c == '\r'; });
  return object;
}

std::optional<std::string_view> unless_empty(std::string_view text) {
  if (text.empty()) return std::nullopt;
  return text;
}

void append_event(std::string& out, std::string_view data) {
  out.append("data: ").append(data).append("\n\n");
}

void append_event(std::string& out, std::string_view name, std::string_view data) {
  out.append("event: ").append(name).append("\n");
  append_event(out, data);
}

}  // namespace relight::api
