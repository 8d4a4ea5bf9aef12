#include <algorithm>
#include <utility>

#include "front/intake/cost.h"
#include "front/runs/beam_search.h"
#include "front/runs/delta_writer.h"
#include "front/runs/lane.h"

namespace relight::engine {
namespace {

// Each beam's next position is a sequence of its own that produces one token, so the scheduler and
// recovery need to know nothing of beams. The prefix cache saves computing the rest again.
class BeamLane final : public Lane {
 public:
  BeamLane(const Workshop& workshop, LaneOwner& owner, int32_t prompt)
      : Lane(workshop, owner, prompt),
        job_(owner.job()),
        search_({.width = job_.n,
                 .max_tokens = prompt_.max_tokens,
                 .length_penalty = job_.length_penalty,
                 .stop_tokens = job_.pattern.sampling.stop_tokens,
                 .logprobs = job_.pattern.sampling.logprobs}) {
    start_position();
  }

  ~BeamLane() override {
    for (const core::SequenceId id : ids_) workshop_.fleet.remove(id);
  }

  // Nothing is delivered before the end, so there is nothing to hold back.
  void set_paused(bool /*paused*/) override {}

 private:
  void start_position() {
    ids_.clear();
    for (const BeamSearch::Beam& beam : search_.open_beams()) {
      ids_.push_back(workshop_.fleet.add(spec_for(beam), *this));
    }
    likeliest_.assign(ids_.size(), {});
    awaited_ = ids_.size();
  }

  core::SequenceSpec spec_for(const BeamSearch::Beam& beam) const {
    core::SequenceSpec spec = job_.pattern;
    spec.fingerprint = prompt_.fingerprint;
    spec.tokens = prompt_.tokens;
    for (const ScoredToken& scored : beam.tokens) spec.tokens.push_back(scored.token);
    spec.prompt_length = static_cast<int32_t>(spec.tokens.size());
    spec.max_length = spec.prompt_length + 1;
    spec.sampling = {
        .temperature = 0,
        .logprobs = std::min(beam_candidates(job_.n), workshop_.model.config.vocabulary)};
    return spec;
  }

  void on_output(core::event::Output output) override {
    const auto beam = std::ranges::find(ids_, output.id) - ids_.begin();
    likeliest_[beam] = std::move(output.tokens.front().top);
    if (--awaited_ > 0) return;

    if (!timeline().first_output)
      owner_.on_prompt_computed(prompt_index_, timeline().cached_tokens);
    owner_.on_held(job_.n * (reply_bytes_per_token(job_) + kBytesPerRunningToken));
    meter_.on_output(std::ssize(ids_));
    search_.extend(likeliest_);
    if (search_.open_beams().empty()) return finish();
    start_position();
  }

  void finish() {
    end(search_.results().front().stopped ? Outcome::kStop : Outcome::kLength);
    int32_t index = prompt_index_ * job_.n;
    for (const BeamSearch::Beam& beam : search_.results()) {
      DeltaWriter writer(job_, workshop_.model.tokenizer, prompt_.tokens, index++);
      writer.pending().cached_tokens = static_cast<int32_t>(timeline().cached_tokens);
      writer.append(beam.tokens, beam.stopped ? FinishReason::kStop : FinishReason::kLength);
      owner_.on_delta(writer.take());
    }
  }

  const Job& job_;
  BeamSearch search_;
  std::vector<core::SequenceId> ids_;  // One for each open beam.
  std::vector<std::vector<TokenLogprob>> likeliest_;
  size_t awaited_ = 0;
};

}  // namespace

std::unique_ptr<Lane> start_beam_search(const Workshop& workshop, LaneOwner& owner,
                                        int32_t prompt) {
  return std::make_unique<BeamLane>(workshop, owner, prompt);
}

}  // namespace relight::engine
