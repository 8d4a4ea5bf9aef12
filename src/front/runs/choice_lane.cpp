#include <algorithm>
#include <iterator>
#include <utility>

#include "front/intake/cost.h"
#include "front/runs/delta_writer.h"
#include "front/runs/lane.h"

namespace relight::engine {
namespace {

std::optional<FinishReason> finish_of(const core::event::Output& output) {
  if (!output.finish) return std::nullopt;
  return output.finish == core::FinishReason::kLength && output.embedding.empty()
             ? FinishReason::kLength
             : FinishReason::kStop;
}

class ChoiceLane final : public Lane {
 public:
  ChoiceLane(const Workshop& workshop, LaneOwner& owner, int32_t prompt, int32_t choice)
      : Lane(workshop, owner, prompt),
        job_(owner.job()),
        writer_(job_, workshop.model.tokenizer, prompt_.tokens, (prompt * job_.n) + choice) {
    core::SequenceSpec spec = job_.pattern;
    spec.fingerprint = prompt_.fingerprint;
    spec.tokens = prompt_.tokens;
    spec.prompt_length = static_cast<int32_t>(prompt_.tokens.size());
    spec.second_segment = prompt_.second_segment;
    spec.max_length = spec.prompt_length + prompt_.max_tokens;
    spec.sampling.seed = prompt_.seed + choice;
    const ChoiceSoFar* so_far = job_.so_far(writer_.pending().index);
    if (so_far != nullptr) resume(*so_far, spec);
    id_ = workshop.fleet.add(std::move(spec), *this);
    if (job_.pattern.needs_masks) {
      guide_ = std::make_shared<GuidedChoice>(
          GuidedChoice{.pattern = job_.guide, .prompt = prompt_.tokens});
      if (so_far != nullptr) guide_->earlier = so_far->tokens;
      workshop.masks.request(id_, job_.account->tenant(), guide_);
    }
  }

  ~ChoiceLane() override { workshop_.fleet.remove(id_); }

  void set_paused(bool paused) override { workshop_.fleet.set_paused(id_, paused); }

 private:
  // The writer comes to hold back what it held back before.
  void resume(const ChoiceSoFar& so_far, core::SequenceSpec& spec) {
    spec.tokens.insert(spec.tokens.end(), so_far.tokens.begin(), so_far.tokens.end());
    spec.sampling.prompt_logprobs = kNoLogprobs;  // They came with the first delta.
    for (const Token token : so_far.tokens) writer_.append({{.token = token}}, std::nullopt);
    writer_.take();
    meter_.resume(so_far);
    hold(sequence_bytes_, kBytesPerRunningToken * std::ssize(so_far.tokens));
    if (!job_.streamed)
      hold(unsent_bytes_, reply_bytes_per_token(job_) * std::ssize(so_far.tokens));
  }

  void on_output(core::event::Output output) override {
    Delta& pending = writer_.pending();
    hold(unsent_bytes_, reply_bytes(job_, output.prompt_scores) + reply_bytes(job_, output.tokens));
    hold(sequence_bytes_, kBytesPerRunningToken * std::ssize(output.tokens));
    std::ranges::move(output.prompt_scores, std::back_inserter(pending.prompt_scores));
    if (output.tokens.empty() && !output.finish) return;

    const bool is_first = writer_.generated() == 0;
    if (is_first) pending.cached_tokens = static_cast<int32_t>(timeline().cached_tokens);
    if (!timeline().first_output)
      owner_.on_prompt_computed(prompt_index_, timeline().cached_tokens);
    const int32_t generated_before = writer_.generated();
    const std::optional<FinishReason> finish = finish_of(output);
    std::vector<Token> latest(guide_ ? output.tokens.size() : 0);
    for (size_t i = 0; i < latest.size(); ++i) latest[i] = output.tokens[i].token;
    writer_.append(std::move(output.tokens), finish);
    meter_.on_output(writer_.generated() - generated_before);
    if (!output.embedding.empty())
      pending.embedding = job_.output.apply(std::move(output.embedding));

    if (pending.finish) {
      workshop_.fleet.remove(id_);  // The scheduler does not know of stop strings.
      hold(sequence_bytes_, -sequence_bytes_);
      end(pending.finish == FinishReason::kStop ? Outcome::kStop : Outcome::kLength);
    } else if (guide_) {
      workshop_.masks.request(id_, job_.account->tenant(), guide_, std::move(latest),
                              std::move(output.guesses));
    }
    const bool has_enough = std::ssize(pending.tokens) >= job_.stream_interval;
    if (!pending.finish && !has_enough && !(job_.streamed && is_first)) return;
    owner_.on_delta(writer_.take());
    // The reader keeps a whole reply to the end. A stream's mailbox charges for what is unread.
    if (job_.streamed) hold(unsent_bytes_, -unsent_bytes_);
  }

  void hold(int64_t& held, int64_t bytes) {
    held += bytes;
    owner_.on_held(bytes);
  }

  const Job& job_;
  DeltaWriter writer_;
  core::SequenceId id_ = 0;
  int64_t unsent_bytes_ = 0;
  int64_t sequence_bytes_ = 0;
  std::shared_ptr<GuidedChoice> guide_;
};

}  // namespace

std::unique_ptr<Lane> start_choice(const Workshop& workshop, LaneOwner& owner, int32_t prompt,
                                   int32_t choice) {
  return std::make_unique<ChoiceLane>(workshop, owner, prompt, choice);
}

}  // namespace relight::engine
