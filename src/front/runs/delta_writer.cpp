#include "front/runs/delta_writer.h"

#include <utility>

namespace relight::engine {

DeltaWriter::DeltaWriter(const Job& job, const text::Tokenizer& tokenizer,
                         std::span<const Token> prompt, int32_t index)
    : job_(job),
      detokenizer_(tokenizer, prompt,
                   {.skip_special_tokens = job.detokenizing.skip_special_tokens.value_or(true),
                    .spaces_between_special_tokens = job.detokenizing.spaces_between_special_tokens,
                    .kept_tokens = job.detokenizing.kept_tokens}),
      stop_strings_(job.stop_strings),
      pending_{.index = index} {}

void DeltaWriter::append(std::vector<ScoredToken> tokens, std::optional<FinishReason> finish) {
  Token last = kNoToken;
  for (ScoredToken& scored : tokens) {
    last = scored.token;
    const bool is_stop_token = finish == FinishReason::kStop && &scored == &tokens.back();
    const bool is_hidden = is_stop_token && !job_.detokenizing.include_stop_in_output;
    pending_.tokens.push_back(std::move(scored));
    ++generated_;
    if (job_.detokenizing.enabled && !is_hidden) append_text(detokenizer_.push(last));
    if (pending_.finish) return;
  }
  if (finish) end(*finish, last);
}

Delta DeltaWriter::take() { return std::exchange(pending_, {.index = pending_.index}); }

void DeltaWriter::append_text(const std::string& text) {
  auto scan = stop_strings_.feed(text, generated_ > job_.pattern.sampling.min_tokens);
  pending_.text += scan.text;
  if (!scan.stop) return;
  pending_.finish = FinishReason::kStop;
  pending_.stop_reason = std::move(*scan.stop);
}

void DeltaWriter::end(FinishReason reason, Token last) {
  pending_.text += stop_strings_.flush();
  if (generated_ > 0) pending_.text += detokenizer_.flush();
  pending_.finish = reason;
  if (reason == FinishReason::kStop && last != job_.unreported_stop) pending_.stop_reason = last;
}

}  // namespace relight::engine
