#include "front/api/responses/responses_writer.h"

#include <utility>

#include "front/api/ids.h"

namespace relight::api {
namespace {

struct ItemNames {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view stream;  // In the types of its events. Empty if it has none.
};

// In the order of ItemKind.
constexpr ItemNames kItemNames[] = {{"reasoning", "rs_", "reasoning_text"},
                                    {"message", "msg_", "output_text"},
                                    {"function_call", "fc_", "function_call_arguments"},
                                    {"custom_tool_call", "ctc_", "custom_tool_call_input"},
                                    {"tool_search_call", "tsc_", ""}};

const ItemNames& names_of(auto kind) { return kItemNames[static_cast<size_t>(kind)]; }

}  // namespace

ResponsesWriter::ResponsesWriter(Object fixed, ParsingPlan plan, ClientTools tools,
                                 std::optional<TokenNames> logprobs)
    : PartsWriter(std::move(plan), "call_", logprobs.has_value()),
      fixed_(std::move(fixed)),
      tools_(std::move(tools)),
      logprobs_(logprobs) {}

void ResponsesWriter::open(std::string& out) {
  const Object snapshot = response("in_progress");
  send(out, "response.created", Object().add("response", snapshot));
  send(out, "response.in_progress", Object().add("response", snapshot));
}

void ResponsesWriter::close(std::string& out) {
  send(out, fmt::format("response.{}", final_status()),
       Object().add("response", end(final_status())));
}

void ResponsesWriter::fail(std::string& out, const Error& error) {
  Object fault;
  fault.add("code", error_response(error).status < 500 ? "invalid_prompt" : "server_error")
      .add("message", error.message);
  send(out, "response.failed", Object().add("response", end("failed", fault)));
  // OpenAI's SDKs raise only on an event with a member named "error".
  send(out, "error", Object(fault).add("param", unless_empty(error.param)).add("error", fault));
}

Object ResponsesWriter::response(std::string_view status,
                                 const std::optional<Object>& error) const {
  std::optional<Object> incomplete;
  if (status == "incomplete") incomplete.emplace().add("reason", "max_output_tokens");
  const bool is_open = status == "queued" || status == "in_progress";
  return Object(fixed_)
      .add("status", status)
      .add("error", error)
      .add("incomplete_details", incomplete)
      .add("output", output_)
      .add("usage", is_open ? std::nullopt : std::optional(write_usage()));
}

Object ResponsesWriter::end(std::string_view status, const std::optional<Object>& error) {
  Object last = response(status, error);
  if (on_end_) on_end_(last, output_);
  return last;
}

void ResponsesWriter::open_part(std::string& out) {
  kind_ = find_kind();
  item_id_ = std::string(names_of(kind_).id_prefix) + random_hex(16);
  custom_input_ = {};
  send(out, "response.output_item.added", about_output().add("item", item("in_progress", Array())));
  if (has_content()) send(out, "response.content_part.added", about_item().add("part", content()));
}

void ResponsesWriter::extend_part(std::string& out, std::string_view text,
                                  std::span<const ScoredToken> tokens) {
  if (kind_ == ItemKind::kCustomCall) {
    send_delta(out, custom_input_.feed(text), {});
  } else if (kind_ != ItemKind::kSearchCall) {
    send_delta(out, text, tokens);
  }
}

void ResponsesWriter::close_part(std::string& out) {
  if (kind_ == ItemKind::kCustomCall) send_delta(out, custom_input_.finish(), {});
  if (kind_ != ItemKind::kSearchCall) send_done(out);
  Array contents;
  if (has_content()) {
    const Object done = content();
    contents.add(done);
    send(out, "response.content_part.done", about_item().add("part", done));
  }
  const Object done = item(parts().back().cut_short ? "incomplete" : "completed", contents);
  output_.add(done);
  send(out, "response.output_item.done", about_output().add("item", done));
}

ResponsesWriter::ItemKind ResponsesWriter::find_kind() const {
  const Part& part = parts().back();
  if (part.kind == Part::Kind::kReasoning) return ItemKind::kReasoning;
  if (part.kind == Part::Kind::kText) return ItemKind::kMessage;
  const auto tool = tools_.find(part.name);
  if (tool == tools_.end() || tool->second.kind == ClientTool::Kind::kFunction) {
    return ItemKind::kFunctionCall;
  }
  return tool->second.kind == ClientTool::Kind::kCustom ? ItemKind::kCustomCall
                                                        : ItemKind::kSearchCall;
}

void ResponsesWriter::send_delta(std::string& out, std::string_view text,
                                 std::span<const ScoredToken> tokens) {
  if (text.empty()) return;
  Object event = about_item().add("delta", text);
  if (kind_ == ItemKind::kMessage) event.add("logprobs", logprobs(tokens));
  send(out, fmt::format("response.{}.delta", names_of(kind_).stream), event);
}

void ResponsesWriter::send_done(std::string& out) {
  const Part& part = parts().back();
  Object event = about_item();
  if (kind_ == ItemKind::kFunctionCall) {
    const auto tool = tools_.find(part.name);
    event.add("name", tool != tools_.end() ? tool->second.name : part.name);
    event.add("arguments", part.text);
  } else if (kind_ == ItemKind::kCustomCall) {
    event.add("input", custom_input_.text());
  } else {
    event.add("text", part.text);
  }
  if (kind_ == ItemKind::kMessage) event.add("logprobs", logprobs(part.tokens));
  send(out, fmt::format("response.{}.done", names_of(kind_).stream), event);
}

Object ResponsesWriter::about_output() const {
  return Object().add("output_index", parts().size() - 1);
}

Object ResponsesWriter::about_item() const {
  Object event = about_output().add("item_id", item_id_);
  if (has_content()) event.add("content_index", 0);
  return event;
}

Object ResponsesWriter::content() const {
  const Part& part = parts().back();
  Object content = Object().add("type", names_of(kind_).stream).add("text", part.text);
  if (kind_ == ItemKind::kMessage) {
    content.add("annotations", Array()).add("logprobs", logprobs(part.tokens));
  }
  return content;
}

Object ResponsesWriter::item(std::string_view status, const Array& contents) const {
  const Part& part = parts().back();
  Object item = Object().add("id", item_id_).add("status", status);
  item.add("type", names_of(kind_).type);
  if (kind_ == ItemKind::kReasoning) return item.add("summary", Array()).add("content", contents);
  if (kind_ == ItemKind::kMessage) return item.add("role", "assistant").add("content", contents);

  item.add("call_id", part.id);
  if (kind_ == ItemKind::kSearchCall) {
    return item.add("execution", "client").add("arguments", JsonText::of_arguments(part.text));
  }
  const auto tool = tools_.find(part.name);
  if (tool != tools_.end() && !tool->second.space.empty()) {
    item.add("namespace", tool->second.space).add("name", tool->second.name);
  } else {
    item.add("name", part.name);
  }
  if (kind_ == ItemKind::kCustomCall) return item.add("input", custom_input_.text());
  return item.add("arguments", part.text);
}

Array ResponsesWriter::logprobs(std::span<const ScoredToken> tokens) const {
  return logprobs_ ? chat_logprobs(tokens, *logprobs_) : Array();
}

Object ResponsesWriter::write_usage() const {
  return Object()
      .add("input_tokens", usage().prompt)
      .add("input_tokens_details",
           Object().add("cached_tokens", usage().cached).add("cache_write_tokens", 0))
      .add("output_tokens", usage().generated)
      .add("output_tokens_details", Object().add("reasoning_tokens", parser().reasoning_tokens()))
      .add("total_tokens", usage().prompt + usage().generated);
}

void ResponsesWriter::send(std::string& out, std::string_view type, Object event) {
  append_event(out, type, event.add("type", type).add("sequence_number", events_sent_++).text());
}

}  // namespace relight::api
