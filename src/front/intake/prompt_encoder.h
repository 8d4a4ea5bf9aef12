#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "front/deployment/served_model.h"
#include "front/request/reply.h"
#include "front/request/request.h"

namespace relight::engine {

// The room that a prompt has, and how to speak of it.
struct PromptRoom {
  std::string field = "prompt";
  int32_t context = 0;
  int32_t max_tokens = 0;       // A longer prompt is refused, unless it is to be truncated.
  int32_t tokens_that_fit = 0;  // What truncating to -1 means.
  Side side_to_drop = Side::kLeft;
};

// The number of tokens to keep, if the request asks for truncation.
Result<std::optional<size_t>> truncated_length(const Tokenizing& tokenizing,
                                               const PromptRoom& room);

// Turns text, a chat or tokens into checked tokens. It may be used from any thread.
class PromptEncoder {
 public:
  explicit PromptEncoder(const ServedModel& model);

  // With no regard to the context, as /tokenize needs.
  Result<EncodedPrompt> encode(const Prompt& prompt, const Tokenizing& tokenizing) const;
  Result<EncodedPrompt> encode_to_fit(const Prompt& prompt, const Tokenizing& tokenizing,
                                      const PromptRoom& room) const;
  // One of several texts that share the room, without special tokens. It may still be too long.
  Result<std::vector<Token>> encode_part(std::string_view text, const PromptRoom& room,
                                         bool may_cut, Side side_to_drop) const;
  Result<void> check_vocabulary(const std::vector<Token>& tokens, const std::string& field) const;

 private:
  // It has pieces only if it must be tokenized by them.
  Result<text::SeparatedPrompt> text_of(const Prompt& prompt) const;
  Result<std::vector<Token>> tokenize(const text::SeparatedPrompt& written, std::string_view kept,
                                      bool framed) const;
  void truncate(std::vector<Token>& tokens, size_t length, Side side, bool framed) const;

  const ServedModel& model_;
  // The special tokens that the tokenizer puts around a text, which truncation keeps.
  size_t leading_ = 0;
  size_t trailing_ = 0;
};

}  // namespace relight::engine
