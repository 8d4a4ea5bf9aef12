#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "front/api/responses/custom_input.h"
#include "front/api/responses/tools.h"
#include "front/api/writing/json_text.h"
#include "front/api/writing/logprobs.h"
#include "front/api/writing/parts_writer.h"

namespace relight::api {

class ResponsesWriter final : public PartsWriter {
 public:
  // Gets the final response and its items, before the client does.
  using OnEnd = std::function<void(const Object& response, const Array& output)>;

  // `fixed` holds the members of the response object that are known from the request. With
  // `logprobs`, text comes with them.
  ResponsesWriter(Object fixed, ParsingPlan plan, ClientTools tools,
                  std::optional<TokenNames> logprobs);

  void on_end(OnEnd callback) { on_end_ = std::move(callback); }

  void open(std::string& out) override;
  void close(std::string& out) override;
  void fail(std::string& out, const Error& error) override;

  // Ends it with the items that are done. There is no event for this.
  void cancel() { end("cancelled"); }

  Object response(std::string_view status, const std::optional<Object>& error = {}) const;

 private:
  enum class ItemKind : uint8_t { kReasoning, kMessage, kFunctionCall, kCustomCall, kSearchCall };

  void open_part(std::string& out) override;
  void extend_part(std::string& out, std::string_view text,
                   std::span<const ScoredToken> tokens) override;
  void close_part(std::string& out) override;
  std::string write_whole() override { return end(final_status()).take(); }

  Object end(std::string_view status, const std::optional<Object>& error = {});
  std::string_view final_status() const { return reached_limit() ? "incomplete" : "completed"; }

  // These are about the open item.
  ItemKind find_kind() const;
  bool has_content() const { return parts().back().kind != Part::Kind::kCall; }
  void send_delta(std::string& out, std::string_view text, std::span<const ScoredToken> tokens);
  void send_done(std::string& out);
  Object about_output() const;
  Object about_item() const;
  Object content() const;
  Object item(std::string_view status, const Array& contents) const;

  Array logprobs(std::span<const ScoredToken> tokens) const;
  Object write_usage() const;
  void send(std::string& out, std::string_view type, Object event);

  Object fixed_;
  ClientTools tools_;
  std::optional<TokenNames> logprobs_;
  OnEnd on_end_;
  Array output_;  // The items that are done.
  ItemKind kind_ = ItemKind::kMessage;
  std::string item_id_;
  CustomInput custom_input_;
  int64_t events_sent_ = 0;
};

}  // namespace relight::api
