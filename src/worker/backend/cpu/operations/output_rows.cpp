#include "worker/backend/cpu/operations/output_rows.h"

namespace relight::backend::cpu {

Batch OutputRows::narrow(const Batch& whole, Pooling pooling) {
  origins_.clear();
  tokens_.clear();
  sequences_.assign(whole.sequences.begin(), whole.sequences.end());
  draws_.assign(whole.draws.begin(), whole.draws.end());
  auto draw = draws_.begin();
  for (SequenceSpan& sequence : sequences_) {
    if (sequence.pooled && pooling == Pooling::kFirst) sequence.count = 1;
    const int32_t end = sequence.first_row + sequence.count;
    const auto has_draw = [&] { return draw != draws_.end() && draw->row < end; };
    int32_t first = has_draw() ? draw->row : end - 1;
    if (sequence.pooled && pooling != Pooling::kLast) first = sequence.first_row;

    sequence.first_position += first - sequence.first_row;
    sequence.first_row = static_cast<int32_t>(origins_.size());
    sequence.count = end - first;
    for (; has_draw(); ++draw) draw->row += sequence.first_row - first;
    for (int32_t row = first; row < end; ++row) {
      origins_.push_back(row);
      tokens_.push_back(whole.tokens[row]);
    }
  }
  return {.tokens = tokens_, .sequences = sequences_, .draws = draws_};
}

}  // namespace relight::backend::cpu
