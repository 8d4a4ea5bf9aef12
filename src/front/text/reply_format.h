#pragma once

// Settles, at start-up, how the served model's replies are read.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "front/text/parsers/formats.h"
#include "front/text/tokenizer.h"

namespace relight::text {

// An unknown name is a configuration error that lists the known ones.
Result<const ToolFormat*> find_tool_format(std::string_view name);
Result<const ReasoningFormat*> find_reasoning_format(std::string_view name);

inline constexpr std::string_view kNoParser = "none";
// vLLM's name for reading replies as the checkpoint describes them. It is the model's own format,
// which must then be known.
inline constexpr std::string_view kOwnParser = "hf";

// As vLLM names them, or kNoParser. A flag that is empty asks for the model's own.
struct ParserNames {
  std::string_view tools;
  std::string_view reasoning;
};

// Needs no model, so a misspelt flag fails before a download.
Result<void> check_parser_names(const ParserNames& flags);

struct ReplyFormat {
  const ToolFormat* calls = nullptr;
  std::optional<ReasoningFormat> reasoning;
  std::string forced_end;  // Ends reasoning whose budget is spent.

  // The markers that are special tokens, which must not be skipped on their way to the parser.
  std::vector<Token> special_tokens(const Tokenizer& tokenizer) const;
};

// Where a flag is empty, the chat template tells the format, or failing that the model's family
// does; but only a format whose token the tokenizer has.
Result<ReplyFormat> choose_reply_format(const ParserNames& flags, const ParserNames& family,
                                        const Tokenizer& tokenizer, std::string_view chat_template);

// Applies the strings of --reasoning-config. Either may be empty.
Result<void> configure_reasoning(ReplyFormat& format, std::string_view start, std::string_view end);

}  // namespace relight::text
