#include "front/api/anthropic/messages_writer.h"

#include "front/api/ids.h"
#include "front/api/writing/json_text.h"
#include "front/api/writing/parts_writer.h"

namespace relight::api {
namespace {

using PartKind = Part::Kind;

// A call that was cut short has no object to give, and the stop reason says so.
json::value input_of(const Part& call) {
  Result<json::value> input = parse_json(call.text);
  return input && input->is_object() ? *std::move(input) : json::value(json::object());
}

Object write_block(const Part& part, std::string_view signature) {
  Object block;
  switch (part.kind) {
    case PartKind::kReasoning:
      return block.add("type", "thinking").add("thinking", part.text).add("signature", signature);
    case PartKind::kText:
      return block.add("type", "text").add("text", part.text);
    default:
      return block.add("type", "tool_use")
          .add("id", part.id)
          .add("name", part.name)
          .add("input", input_of(part));
  }
}

void send(std::string& out, std::string_view type, Object event) {
  append_event(out, type, event.add("type", type).text());
}

class AnthropicWriter final : public PartsWriter {
 public:
  AnthropicWriter(std::string id, std::string model, ParsingPlan plan, bool reports_cached)
      : PartsWriter(std::move(plan), "toolu_", /*keeps_tokens=*/false),
        id_(std::move(id)),
        model_(std::move(model)),
        reports_cached_(reports_cached) {}

  void open(std::string& out) override {
    Object start = message(Array()).add("stop_reason", nullptr).add("stop_sequence", nullptr);
    send(out, "message_start", Object().add("message", start));
  }

  void close(std::string& out) override {
    send(out, "message_delta", Object().add("delta", with_ending({})).add("usage", write_usage()));
    send(out, "message_stop", {});
  }

  void fail(std::string& out, const Error& error) override {
    append_event(out, "error", error_response(error, ErrorStyle::kAnthropic).body);
  }

 private:
  void open_part(std::string& out) override {
    send(out, "content_block_start",
         about_block().add("content_block", write_block(parts().back(), "")));
  }

  void extend_part(std::string& out, std::string_view text,
                   std::span<const ScoredToken> /*tokens*/) override {
    switch (parts().back().kind) {
      case PartKind::kReasoning:
        return send_delta(out, "thinking_delta", "thinking", text);
      case PartKind::kText:
        return send_delta(out, "text_delta", "text", text);
      case PartKind::kCall:
        return send_delta(out, "input_json_delta", "partial_json", text);
    }
  }

  void close_part(std::string& out) override {
    if (parts().back().kind == PartKind::kReasoning) {
      send_delta(out, "signature_delta", "signature", signature_);
    }
    send(out, "content_block_stop", about_block());
  }

  std::string write_whole() override {
    Array content;
    for (const Part& part : parts()) content.add(write_block(part, signature_));
    return with_ending(message(content)).take();
  }

  Object about_block() const { return Object().add("index", parts().size() - 1); }

  void send_delta(std::string& out, std::string_view type, std::string_view key,
                  std::string_view text) const {
    send(out, "content_block_delta",
         about_block().add("delta", Object().add("type", type).add(key, text)));
  }

  Object message(const Array& content) const {
    return Object()
        .add("id", id_)
        .add("type", "message")
        .add("role", "assistant")
        .add("model", model_)
        .add("content", content)
        .add("usage", write_usage());
  }

  Object with_ending(Object object) const {
    std::string_view reason = "end_turn";
    std::optional<std::string_view> sequence;
    if (reached_limit()) {
      reason = "max_tokens";
    } else if (const auto* stop = std::get_if<std::string>(&stop_reason())) {
      reason = "stop_sequence";
      sequence = *stop;
    } else if (parser().calls() > 0) {
      reason = "tool_use";
    }
    return object.add("stop_reason", reason).add("stop_sequence", sequence);
  }

  // Anthropic's input_tokens leave out those read from the cache.
  Object write_usage() const {
    const int64_t cached = reports_cached_ ? usage().cached : 0;
    Object written;
    written.add("input_tokens", usage().prompt - cached).add("output_tokens", usage().generated);
    if (reports_cached_) written.add("cache_read_input_tokens", cached);
    return written;
  }

  std::string id_;
  std::string model_;
  bool reports_cached_;
  std::string signature_ = random_hex(32);  // Clients insist on one. Nothing checks it.
};

}  // namespace

std::unique_ptr<Writer> make_anthropic_writer(std::string id, std::string model, ParsingPlan plan,
                                              bool reports_cached) {
  return std::make_unique<AnthropicWriter>(std::move(id), std::move(model), std::move(plan),
                                           reports_cached);
}

}  // namespace relight::api
