#include "front/api/anthropic/messages_writer.h"

#include "front/api/anthropic/signature.h"
#include "front/api/ids.h"
#include "front/api/writing/json_text.h"
#include "front/api/writing/parts_writer.h"

namespace relight::api {
namespace {

using PartKind = Part::Kind;

void send(std::string& out, std::string_view type, Object event) {
  append_event(out, type, event.add("type", type).text());
}

class AnthropicWriter final : public PartsWriter {
 public:
  AnthropicWriter(std::string id, std::string model, ParsingPlan plan, MessageStyle style)
      : PartsWriter(std::move(plan), "toolu_", /*keeps_tokens=*/false),
        id_(std::move(id)),
        model_(std::move(model)),
        style_(style) {}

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
      case PartKind::kReasoning:  // An empty delta still tells the client that work goes on.
        return send_delta(out, "thinking_delta", "thinking", shown(text));
      case PartKind::kText:
        return send_delta(out, "text_delta", "text", text);
      case PartKind::kCall:
        return send_delta(out, "input_json_delta", "partial_json", text);
    }
  }

  void close_part(std::string& out) override {
    if (parts().back().kind == PartKind::kReasoning) {
      send_delta(out, "signature_delta", "signature", signature(parts().back()));
    }
    send(out, "content_block_stop", about_block());
  }

  std::string write_whole() override {
    Array content;
    for (const Part& part : parts()) content.add(write_block(part, signature(part)));
    return with_ending(message(content)).take();
  }

  std::string_view shown(std::string_view thinking) const {
    return style_.omits_thinking ? std::string_view() : thinking;
  }

  // Clients insist on one, whether or not it holds anything.
  std::string signature(const Part& part) const {
    if (part.kind != PartKind::kReasoning) return {};
    return style_.omits_thinking ? signature_holding(part.text) : random_hex(32);
  }

  Object write_block(const Part& part, std::string_view signature) const {
    Object block;
    switch (part.kind) {
      case PartKind::kReasoning:
        return block.add("type", "thinking")
            .add("thinking", shown(part.text))
            .add("signature", signature);
      case PartKind::kText:
        return block.add("type", "text").add("text", part.text);
      default:
        return block.add("type", "tool_use")
            .add("id", part.id)
            .add("name", part.name)
            .add("input", JsonText::of_arguments(part.text));
    }
  }

  // A stop sequence may have cut the last call short, and then it must not run.
  bool made_whole_calls() const {
    const Part& last = parts().back();
    return parser().calls() > 0 && (last.kind != PartKind::kCall || parse_json(last.text));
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
    } else if (const auto* stop = std::get_if<std::string>(&stop_reason());
               stop != nullptr && !made_whole_calls()) {
      reason = "stop_sequence";
      sequence = *stop;
    } else if (parser().calls() > 0) {
      reason = "tool_use";
    }
    return object.add("stop_reason", reason).add("stop_sequence", sequence);
  }

  // Anthropic's input_tokens leave out those read from the cache.
  Object write_usage() const {
    const int64_t cached = style_.reports_cached ? usage().cached : 0;
    Object written;
    written.add("input_tokens", usage().prompt - cached).add("output_tokens", usage().generated);
    if (style_.reports_cached) written.add("cache_read_input_tokens", cached);
    return written;
  }

  std::string id_;
  std::string model_;
  MessageStyle style_;
};

}  // namespace

std::unique_ptr<Writer> make_anthropic_writer(std::string id, std::string model, ParsingPlan plan,
                                              MessageStyle style) {
  return std::make_unique<AnthropicWriter>(std::move(id), std::move(model), std::move(plan), style);
}

}  // namespace relight::api
