#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "common/protocol/step.h"
#include "worker/backend/batch.h"
#include "worker/backend/view_span.h"

namespace relight::worker {

// What a worker holds in one slot. All of it can be rebuilt from the record.
class Sequence {
 public:
  Sequence(protocol::SequenceRecord record, int32_t vocabulary);

  // Its `tokens` are all that are known by now.
  const protocol::SequenceRecord& record() const { return record_; }
  int32_t length() const { return static_cast<int32_t>(record_.tokens.size()); }
  const std::vector<protocol::BlockId>& blocks() const { return blocks_; }
  // Where its latest row began.
  int32_t latest_first() const { return latest_first_; }
  const TokenMask& allowed_mask() const { return allowed_mask_; }
  std::span<const backend::ViewSpan> views() const { return views_; }
  void show(size_t view, const float* values) { views_[view].values = values; }

  // Takes in the row's new tokens and blocks.
  void extend(const protocol::Row& row);

  // The edits for sampling the token that follows the known ones and then `guesses`. They lie in
  // this sequence or in `scratch`, and cost no more than a copy of the distinct tokens so far.
  std::span<const backend::LogitEdit> edits_after(std::span<const Token> guesses,
                                                  std::vector<backend::LogitEdit>& scratch) const;

 private:
  backend::LogitEdit& lasting_edit(Token token);
  void count(Token token, bool is_output);
  std::vector<Token> banned_after(std::span<const Token> guesses) const;
  bool output_ends_with(std::span<const Token> guesses, std::span<const Token> suffix) const;
  bool is_in_vocabulary(Token token) const { return token >= 0 && token < vocabulary_; }

  protocol::SequenceRecord record_;
  int32_t vocabulary_;
  std::vector<protocol::BlockId> blocks_;
  int32_t latest_first_ = 0;
  TokenMask allowed_mask_;
  std::vector<backend::ViewSpan> views_;

  // The biases, and the history if there are penalties.
  std::vector<backend::LogitEdit> edits_;
  std::unordered_map<Token, size_t> edit_of_token_;
};

}  // namespace relight::worker
