#include "front/api/responses/items.h"

#include <fmt/format.h>

#include <utility>

#include "front/api/reading/content.h"
#include "front/api/responses/custom_input.h"
#include "front/text/json_source.h"

namespace relight::api {
namespace {

// A string, or a list of parts.
json::value read_item_content(Fields& item, std::string_view name) {
  if (item.has_string(name)) return *item.get<json::value>(name);
  Content content;
  item.each(name, [&](Fields& part) {
    const std::string type = part.one_of("type", {"input_text", "output_text", "text", "refusal",
                                                  "encrypted_content", "input_image"});
    if (type == "input_image") {
      part.refuse({"file_id"});
      return content.add_picture(part.require<std::string>("image_url"));
    }
    // Codex puts plain text in encrypted_content, for every server but OpenAI's.
    const bool names_its_text = type == "refusal" || type == "encrypted_content";
    content.add_text(part.require<std::string>(names_its_text ? type : "text"));
  });
  return content.take();
}

std::string read_reasoning_parts(Fields& item, std::string_view name) {
  if (item.has_string(name)) return item.get<std::string>(name, {});
  std::string text;
  item.each(name, [&](Fields& part) {
    if (!text.empty()) text += '\n';
    text += part.require<std::string>("text");
  });
  return text;
}

}  // namespace

void ItemReader::read_input(Fields& body) {
  body.require("input");
  chat_.continue_final_message = false;
  if (body.has_string("input")) {
    chat_.messages.push_back(chat_message("user", *body.peek("input")));
  } else {
    body.each("input", [&](Fields& item) { read_item(item); });
  }
}

void ItemReader::read_item(Fields& item) {
  const std::string type = item.one_of(
      "type", {"message", "agent_message", "reasoning", "function_call", "function_call_output",
               "custom_tool_call", "custom_tool_call_output", "tool_search_call",
               "tool_search_output", "additional_tools", "web_search_call"});
  chat_.continue_final_message = false;
  if (type.empty() || type == "message") {
    read_message(item);
  } else if (type == "agent_message") {
    item.require("content");
    chat_.messages.push_back(chat_message("user", read_item_content(item, "content")));
  } else if (type == "reasoning") {
    read_reasoning(item);
  } else if (type == "function_call" || type == "custom_tool_call") {
    const auto id = item.require<std::string>("call_id");
    const std::string name = read_flat_name(item);
    add_call(id, name,
             type == "function_call" ? item.require<std::string>("arguments")
                                     : custom_tool_arguments(item.get<std::string>("input", {})));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    const auto id = item.require<std::string>("call_id");
    chat_.messages.push_back(tool_result(id, read_item_content(item, "output")));
  } else if (type == "tool_search_call") {
    read_search_call(item);
  } else if (type == "tool_search_output") {
    read_search_output(item);
  } else if (type == "additional_tools") {
    item.require("tools");
    item.each("tools", [&](Fields& tool) { tools_.declare(tool); });
  }
  // A web_search_call, from a turn that another server took, holds nothing of what was found.
}

void ItemReader::read_message(Fields& item) {
  const auto role = item.require<std::string>("role");
  item.require("content");
  json::value content = read_item_content(item, "content");
  if (role != "assistant") return chat_.messages.push_back(chat_message(role, std::move(content)));
  assistant_turn("content")["content"] = std::move(content);
  const auto status = item.get<std::string>("status");
  chat_.continue_final_message = status == "in_progress" || status == "incomplete";
}

// Another server's encrypted_content cannot be read, so its summary has to do.
void ItemReader::read_reasoning(Fields& item) {
  std::string text = read_reasoning_parts(item, "content");
  if (text.empty()) text = read_reasoning_parts(item, "summary");
  if (!text.empty()) assistant_turn("reasoning")["reasoning"] = text;
}

void ItemReader::read_search_call(Fields& item) {
  auto id = item.get<std::string>("call_id", {});
  if (id.empty()) {
    id = item.get<std::string>("id", fmt::format("search_{}", chat_.messages.size()));
    open_searches_.push_back(id);
  }
  if (item.has_string("arguments")) {
    add_call(id, kToolSearchName, item.get<std::string>("arguments", {}));
  } else {
    add_call(id, kToolSearchName, item.has("arguments") ? item.source_of("arguments") : "{}");
  }
}

void ItemReader::read_search_output(Fields& item) {
  auto id = item.get<std::string>("call_id", {});
  if (id.empty() && !open_searches_.empty()) {
    id = std::move(open_searches_.front());
    open_searches_.pop_front();
  }
  Content loaded;
  item.each("tools", [&](Fields& tool) { tools_.load(tool, loaded); });
  chat_.messages.push_back(tool_result(id, loaded.take()));
}

void ItemReader::add_call(std::string_view id, std::string_view name, std::string_view arguments) {
  json::value& calls = assistant_turn("")["tool_calls"];
  if (!calls.is_array()) calls.emplace_array();
  calls.get_array().push_back(tool_call(id, name, arguments));
}

// Reasoning, text and calls are separate items, where a template expects one assistant message.
json::object& ItemReader::assistant_turn(std::string_view needs_free_member) {
  json::array& messages = chat_.messages;
  json::object* last = messages.empty() ? nullptr : &messages.back().get_object();
  if (last != nullptr && last->at("role") == "assistant" && !last->contains(needs_free_member)) {
    return *last;
  }
  return messages.emplace_back(json::object{{"role", "assistant"}}).get_object();
}

std::string input_items(const Fields& body) {
  const std::string_view input = body.source_of("input");
  if (input.starts_with('"')) return fmt::format(R"({{"role":"user","content":{}}})", input);
  return fmt::to_string(fmt::join(text::item_sources(input), ","));
}

}  // namespace relight::api
