#include "front/api/responses/responses_writer.h"

#include "front/api/ids.h"
#include "front/api/writing/parts_writer.h"

namespace relight::api {
namespace {

using PartKind = Part::Kind;

class ResponsesWriter final : public PartsWriter {
 public:
  ResponsesWriter(Object fixed, ParsingPlan plan, std::optional<TokenNames> logprobs)
      : PartsWriter(std::move(plan), "call_", logprobs.has_value()),
        fixed_(std::move(fixed)),
        logprobs_(logprobs) {}

  void open(std::string& out) override {
    const Object snapshot = response("in_progress");
    send(out, "response.created", Object().add("response", snapshot));
    send(out, "response.in_progress", Object().add("response", snapshot));
  }

  void close(std::string& out) override {
    send(out, fmt::format("response.{}", final_status()),
         Object().add("response", response(final_status())));
  }

  void fail(std::string& out, const Error& error) override {
    Object fault;
    fault.add("code", error_response(error).status < 500 ? "invalid_prompt" : "server_error")
        .add("message", error.message);
    send(out, "response.failed", Object().add("response", response("failed", fault)));
    // OpenAI's SDKs raise only on an event with a member named "error".
    send(out, "error", Object(fault).add("param", unless_empty(error.param)).add("error", fault));
  }

 private:
  void open_part(std::string& out) override {
    const Part& part = parts().back();
    const char* prefix = part.kind == PartKind::kCall   ? "fc_"
                         : part.kind == PartKind::kText ? "msg_"
                                                        : "rs_";
    item_id_ = prefix + random_hex(16);
    send(out, "response.output_item.added",
         about_output().add("item", item("in_progress", Array())));
    if (part.kind == PartKind::kCall) return;
    send(out, "response.content_part.added", about_item().add("part", content()));
  }

  void extend_part(std::string& out, std::string_view text,
                   std::span<const ScoredToken> tokens) override {
    Object event = about_item().add("delta", text);
    if (parts().back().kind == PartKind::kText) event.add("logprobs", logprobs(tokens));
    send(out, fmt::format("response.{}.delta", stream_name()), event);
  }

  void close_part(std::string& out) override {
    const Part& part = parts().back();
    Object event = about_item();
    if (part.kind == PartKind::kCall) event.add("name", part.name);
    if (part.kind == PartKind::kText) event.add("logprobs", logprobs(part.tokens));
    event.add(part.kind == PartKind::kCall ? "arguments" : "text", part.text);
    send(out, fmt::format("response.{}.done", stream_name()), event);

    Array contents;
    if (part.kind != PartKind::kCall) {
      const Object done = content();
      contents.add(done);
      send(out, "response.content_part.done", about_item().add("part", done));
    }
    const Object done = item(part.cut_short ? "incomplete" : "completed", contents);
    output_.add(done);
    send(out, "response.output_item.done", about_output().add("item", done));
  }

  std::string write_whole() override { return response(final_status()).take(); }

  std::string_view final_status() const { return reached_limit() ? "incomplete" : "completed"; }

  std::string_view stream_name() const {
    const PartKind kind = parts().back().kind;
    if (kind == PartKind::kCall) return "function_call_arguments";
    return kind == PartKind::kText ? "output_text" : "reasoning_text";
  }

  Object about_output() const { return Object().add("output_index", parts().size() - 1); }

  Object about_item() const {
    Object event = about_output().add("item_id", item_id_);
    if (parts().back().kind != PartKind::kCall) event.add("content_index", 0);
    return event;
  }

  Object content() const {
    const Part& part = parts().back();
    Object content = Object().add("type", stream_name()).add("text", part.text);
    if (part.kind == PartKind::kText) {
      content.add("annotations", Array()).add("logprobs", logprobs(part.tokens));
    }
    return content;
  }

  Object item(std::string_view status, const Array& contents) const {
    const Part& part = parts().back();
    Object item = Object().add("id", item_id_).add("status", status);
    switch (part.kind) {
      case PartKind::kReasoning:
        return item.add("type", "reasoning").add("summary", Array()).add("content", contents);
      case PartKind::kText:
        return item.add("type", "message").add("role", "assistant").add("content", contents);
      default:
        return item.add("type", "function_call")
            .add("call_id", part.id)
            .add("name", part.name)
            .add("arguments", part.text);
    }
  }

  Array logprobs(std::span<const ScoredToken> tokens) const {
    return logprobs_ ? chat_logprobs(tokens, *logprobs_) : Array();
  }

  Object response(std::string_view status, const std::optional<Object>& error = {}) const {
    std::optional<Object> incomplete;
    if (status == "incomplete") incomplete.emplace().add("reason", "max_output_tokens");
    return Object(fixed_)
        .add("status", status)
        .add("error", error)
        .add("incomplete_details", incomplete)
        .add("output", output_)
        .add("usage", status == "in_progress" ? std::nullopt : std::optional(write_usage()));
  }

  Object write_usage() const {
    return Object()
        .add("input_tokens", usage().prompt)
        .add("input_tokens_details",
             Object().add("cached_tokens", usage().cached).add("cache_write_tokens", 0))
        .add("output_tokens", usage().generated)
        .add("output_tokens_details", Object().add("reasoning_tokens", parser().reasoning_tokens()))
        .add("total_tokens", usage().prompt + usage().generated);
  }

  void send(std::string& out, std::string_view type, Object event) {
    append_event(out, type, event.add("type", type).add("sequence_number", events_sent_++).text());
  }

  Object fixed_;
  std::optional<TokenNames> logprobs_;
  Array output_;  // The items that are done.
  std::string item_id_;
  int64_t events_sent_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_responses_writer(Object fixed, ParsingPlan plan,
                                              std::optional<TokenNames> logprobs) {
  return std::make_unique<ResponsesWriter>(std::move(fixed), std::move(plan), logprobs);
}

}  // namespace relight::api
