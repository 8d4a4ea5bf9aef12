#include "front/api/anthropic/blocks.h"

#include <functional>
#include <set>
#include <string>
#include <utility>

#include "front/api/anthropic/signature.h"
#include "front/api/reading/content.h"
#include "front/api/reading/tool_list.h"

namespace relight::api {
namespace {

// Claude Code has written it under both names.
std::string read_referenced_name(Fields& reference) {
  return reference.require<std::string>(reference.has("name") ? "name" : "tool_name");
}

// The file's own bytes say what it is, so `media_type` is not needed.
std::string read_picture_url(Fields& block) {
  std::string url;
  block.require("source");
  block.with("source", [&](Fields& source) {
    source.require("type");
    const bool is_url = source.one_of("type", {"base64", "url"}) == "url";
    url = is_url ? source.require<std::string>("url")
                 : "data:;base64," + source.require<std::string>("data");
  });
  return url;
}

Content read_system_blocks(Fields& body) {
  Content content;
  if (body.has_string("system")) {
    content.add_text(body.get<std::string>("system", {}));
    return content;
  }
  body.each("system", [&](Fields& block) {
    block.one_of("type", {"text"});
    content.add_text(block.require<std::string>("text"));
  });
  return content;
}

Content read_result_blocks(Fields& result) {
  Content content;
  if (result.has_string("content")) {
    content.add_text(result.get<std::string>("content", {}));
    return content;
  }
  result.each("content", [&](Fields& block) {
    const std::string type = block.one_of("type", {"text", "tool_reference", "image"});
    if (type == "tool_reference") return content.add_tool_reference(read_referenced_name(block));
    if (type == "image") return content.add_picture(read_picture_url(block));
    content.add_text(block.require<std::string>("text"));
  });
  return content;
}

// What a search on Anthropic's own servers found, earlier in the conversation.
Content read_search_result(Fields& result) {
  Content content;
  result.with("content", [&](Fields& found) {
    content.add_text(found.get<std::string>("error_code", {}));
    found.each("tool_references", [&](Fields& reference) {
      content.add_tool_reference(read_referenced_name(reference));
    });
  });
  return content;
}

class BlockReader {
 public:
  explicit BlockReader(text::Chat& chat) : chat_(chat) {}

  void read_tool(Fields& tool) {
    if (tool.get<std::string>("type", {}).starts_with("tool_search_tool_")) {
      server_searches_ = true;
    } else {
      tools_.put(read_custom_tool(tool), tool);
    }
  }

  void read_message(Fields& message) {
    message.require("role");
    role_ = message.one_of("role", {"user", "assistant", "system"});
    message.require("content");
    const size_t before = chat_.messages.size();
    if (message.has_string("content")) {
      turn_.content.add_text(message.get<std::string>("content", {}));
    } else {
      message.each("content", [&](Fields& block) { read_block(block); });
    }
    // To end with the assistant's words is to ask it to carry on from them.
    chat_.continue_final_message =
        role_ == "assistant" && !turn_.content.empty() && turn_.calls.empty();
    if (!turn_.empty() || chat_.messages.size() == before) end_turn();
  }

  ToolList take_tools() {
    for (const std::string& name : removed_) tools_.remove(name);
    // No search runs here, so the model sees from the start all that one could have found.
    for (ToolDefinition& tool : tools_) tool.deferred &= !server_searches_;
    return std::move(tools_);
  }

 private:
  // The blocks so far that make one of OpenAI's messages.
  struct OpenTurn {
    Content content;
    std::string thinking;
    json::array calls;

    bool empty() const { return content.empty() && thinking.empty() && calls.empty(); }
  };

  static ToolDefinition read_custom_tool(Fields& tool) {
    tool.one_of("type", {"custom"});
    tool.require("input_schema");
    ToolDefinition definition = read_tool_definition(tool, "input_schema");
    definition.deferred = tool.get("defer_loading", false);
    return definition;
  }

  void read_block(Fields& block) {
    block.require("type");
    const std::string type =
        block.one_of("type", {"text", "image", "thinking", "redacted_thinking", "tool_use",
                              "tool_result", "tool_reference", "tool_addition", "tool_removal",
                              "server_tool_use", "tool_search_tool_result"});
    if (type == "text") {
      turn_.content.add_text(block.require<std::string>("text"));
    } else if (type == "image") {
      turn_.content.add_picture(read_picture_url(block));
    } else if (type == "thinking") {
      read_thinking_block(block);
    } else if (type == "tool_use" || type == "server_tool_use") {
      read_call(block);
    } else if (type == "tool_result") {
      add_result(block, read_result_blocks(block));
    } else if (type == "tool_search_tool_result") {
      if (!turn_.empty()) end_turn();
      add_result(block, read_search_result(block));
    } else if (type == "tool_reference") {
      turn_.content.add_tool_reference(read_referenced_name(block));
    } else if (type == "tool_addition" || type == "tool_removal") {
      if (role_ != "system") block.fail("type", "is allowed only where 'role' is 'system'");
      block.require("tool");
      block.with("tool", [&](Fields& tool) {
        type == "tool_addition" ? read_addition(tool) : read_removal(tool);
      });
    }
  }

  void read_thinking_block(Fields& block) {
    std::string text = block.require<std::string>("thinking");
    if (text.empty()) text = thinking_held_by(block.get<std::string>("signature", {}));
    if (!turn_.thinking.empty() && !text.empty()) turn_.thinking += '\n';
    turn_.thinking += text;
  }

  void read_call(Fields& block) {
    const auto id = block.require<std::string>("id");
    const auto name = block.require<std::string>("name");
    const bool has_input = block.get<json::object>("input").has_value();
    turn_.calls.push_back(tool_call(id, name, has_input ? block.source_of("input") : "{}"));
  }

  void add_result(Fields& block, Content content) {
    chat_.messages.push_back(
        tool_result(block.require<std::string>("tool_use_id"), content.take()));
  }

  // A tool that arrives is shown where it does, so the prompt before it stays as it was.
  void read_addition(Fields& tool) {
    std::string name;
    if (tool.one_of("type", {"tool_reference", "tool_definition"}) == "tool_definition") {
      tool.require("definition");
      tool.with("definition", [&](Fields& given) {
        ToolDefinition definition = read_custom_tool(given);
        name = definition.name;
        const ToolDefinition* earlier = tools_.find(name);
        definition.deferred = earlier == nullptr || earlier->deferred;
        tools_.put(std::move(definition), given);
      });
    } else {
      name = read_declared_name(tool);
    }
    removed_.erase(name);
    const ToolDefinition* added = tools_.find(name);
    if (added == nullptr || !added->deferred) return;
    turn_.content.add_text("This tool can now be called: ");
    turn_.content.add_tool_reference(name);
  }

  void read_removal(Fields& tool) {
    tool.one_of("type", {"tool_reference"});
    removed_.insert(read_declared_name(tool));
  }

  std::string read_declared_name(Fields& reference) {
    std::string name = read_referenced_name(reference);
    if (tools_.find(name) == nullptr) reference.fail("name", "is not among 'tools'");
    return name;
  }

  void end_turn() {
    OpenTurn turn = std::exchange(turn_, {});
    json::object message = chat_message(role_, turn.content.take());
    if (!turn.thinking.empty()) message["reasoning"] = turn.thinking;
    if (!turn.calls.empty()) message["tool_calls"] = std::move(turn.calls);
    chat_.messages.push_back(std::move(message));
  }

  text::Chat& chat_;
  ToolList tools_;
  std::set<std::string, std::less<>> removed_;
  bool server_searches_ = false;
  std::string role_;
  OpenTurn turn_;
};

}  // namespace

void read_blocks(Fields& body, Conversation& conversation) {
  json::array& messages = conversation.chat.messages;
  if (Content system = read_system_blocks(body); !system.empty()) {
    messages.push_back(chat_message("system", system.take()));
  }
  const size_t before = messages.size();
  BlockReader reader(conversation.chat);
  body.each("tools", [&](Fields& tool) { reader.read_tool(tool); });
  body.require("messages");
  body.each("messages", [&](Fields& message) { reader.read_message(message); });
  if (messages.size() == before) body.fail("messages", "must not be empty");
  conversation.offer(reader.take_tools());
}

}  // namespace relight::api
