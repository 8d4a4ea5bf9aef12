#include "front/text/reply_parser.h"

#include <array>
#include <utility>

#include "front/text/parsers/formats.h"
#include "front/text/parsers/scanning.h"

namespace relight::text {
namespace {

constexpr std::array kToolFormats = std::to_array<ToolFormat>({
    {.name = "granite", .needs_special_tokens = true, .make_parser = make_granite_parser},
    {.name = "hermes", .needs_special_tokens = true, .make_parser = make_hermes_parser},
    {.name = "llama3_json", .make_parser = make_llama_parser},
    {.name = "llama4_json", .make_parser = make_llama_parser},
    {.name = "mistral",
     .needs_special_tokens = true,
     .short_call_ids = true,
     .make_parser = make_mistral_parser},
    {.name = "pythonic", .make_parser = make_pythonic_parser},
    {.name = "qwen3_coder", .needs_special_tokens = true, .make_parser = make_qwen_xml_parser},
    {.name = "qwen3_xml", .needs_special_tokens = true, .make_parser = make_qwen_xml_parser},
});

constexpr std::array kReasoningFormats = std::to_array<ReasoningFormat>({
    {.name = "deepseek_r1", .start = "<think>", .end = "</think>"},
    {.name = "qwen3",
     .start = "<think>",
     .end = "</think>",
     .implicit_end = "<tool_call>",
     .can_be_disabled = true},
});

template <typename Format, size_t Count>
Result<const Format*> find_format(const std::array<Format, Count>& formats, std::string_view flag,
                                  std::string_view name) {
  std::string known;
  for (const Format& format : formats) {
    if (format.name == name) return &format;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", format.name);
  }
  return configuration_error("{} '{}' is not supported. Choose one of: {}.", flag, name, known);
}

// The whole reply is one kind of piece, after the name of a call if there is one.
class PlainParser final : public ReplyParser {
 public:
  PlainParser(ReplyPiece::Kind kind, std::string call) : kind_(kind), call_(std::move(call)) {}

  void feed(std::string_view text, ReplyPieces& out) override {
    append_piece(out, ReplyPiece::Kind::kCallName, std::exchange(call_, {}));
    append_piece(out, kind_, text);
  }

  void finish(ReplyPieces& out) override { feed("", out); }

 private:
  ReplyPiece::Kind kind_;
  std::string call_;
};

}  // namespace

Result<const ToolFormat*> find_tool_format(std::string_view name) {
  return find_format(kToolFormats, "--tool-call-parser", name);
}

Result<const ReasoningFormat*> find_reasoning_format(std::string_view name) {
  return find_format(kReasoningFormats, "--reasoning-parser", name);
}

std::unique_ptr<ReplyParser> make_content_parser() {
  return std::make_unique<PlainParser>(ReplyPiece::Kind::kContent, "");
}

std::unique_ptr<ReplyParser> make_named_call_parser(std::string name) {
  return std::make_unique<PlainParser>(ReplyPiece::Kind::kCallArguments, std::move(name));
}

}  // namespace relight::text
