#pragma once

#include <cstdint>
#include <span>

#include "common/base/sampling.h"
#include "front/intake/job.h"
#include "front/request/reply.h"
#include "front/text/detokenizer.h"
#include "front/text/stop_strings.h"

namespace relight::engine {

// Gathers one choice's tokens into deltas of text, and sees where a stop string ends it.
class DeltaWriter {
 public:
  DeltaWriter(const Job& job, const text::Tokenizer& tokenizer, std::span<const Token> prompt,
              int32_t index);

  // `finish` applies to the last of `tokens`. Those after a stop string are dropped.
  void append(std::vector<ScoredToken> tokens, std::optional<FinishReason> finish);

  // What has gathered since the last `take`.
  Delta& pending() { return pending_; }
  Delta take();

  int32_t generated() const { return generated_; }

 private:
  void append_text(const std::string& text);
  void end(FinishReason reason, Token last);

  const Job& job_;
  text::Detokenizer detokenizer_;
  text::StopStrings stop_strings_;
  Delta pending_;
  int32_t generated_ = 0;
};

}  // namespace relight::engine
