#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/api/writing/choice_parser.h"
#include "front/api/writing/generation.h"
#include "front/api/writing/usage.h"

namespace relight::api {

// A run of reasoning, a run of text, or one tool call.
struct Part {
  enum class Kind : uint8_t { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string id;
  std::string name;  // Of a call.
  std::string text;  // Or a call's arguments.
  std::vector<ScoredToken> tokens;
  bool cut_short = false;
};

// For dialects whose reply is one choice, as a list of parts that open, grow and close in turn:
// Responses and Messages.
class PartsWriter : public Writer {
 public:
  PartsWriter(ParsingPlan plan, std::string_view call_id_prefix, bool keeps_tokens);

  void begin(engine::Accepted accepted) final;
  Response whole(std::span<const engine::Delta> choices) final;
  void add(std::string& out, std::span<const engine::Delta> deltas) final;

 protected:
  // Each is about the last of `parts`.
  virtual void open_part(std::string& out) = 0;
  virtual void extend_part(std::string& out, std::string_view text,
                           std::span<const ScoredToken> tokens) = 0;
  virtual void close_part(std::string& out) = 0;

  virtual std::string write_whole() = 0;

  const std::vector<Part>& parts() const { return parts_; }
  const Usage& usage() const { return usage_; }
  const ChoiceParser& parser() const { return *parser_; }
  bool reached_limit() const { return reached_limit_; }
  const engine::StopReason& stop_reason() const { return stop_reason_; }

 private:
  void add_piece(std::string& out, const text::ReplyPiece& piece);
  void start_part(std::string& out, Part part);

  ParsingPlan plan_;
  std::string_view call_id_prefix_;
  bool keeps_tokens_;
  std::optional<ChoiceParser> parser_;
  std::vector<Part> parts_;
  int32_t calls_ = 0;
  std::vector<ScoredToken> unclaimed_tokens_;  // Whose text is still to come.
  Usage usage_;
  bool reached_limit_ = false;
  engine::StopReason stop_reason_;
};

}  // namespace relight::api
