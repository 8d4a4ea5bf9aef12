#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "front/runs/delta_writer.h"
#include "front/runs/lane.h"

namespace relight::engine {
namespace {

void normalize(std::vector<float>& embedding) {
  constexpr double kShortest = 1e-12;
  double squares = 0;
  for (const double value : embedding) squares += value * value;
  const double length = std::max(std::sqrt(squares), kShortest);
  for (float& value : embedding) value = static_cast<float>(value / length);
}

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
    spec.max_length = spec.prompt_length + prompt_.max_tokens;
    spec.sampling.seed = prompt_.seed + choice;
    id_ = workshop.fleet.add(std::move(spec), *this);
    if (job_.pattern.needs_masks) {
      guide_ = std::make_shared<Guide>(job_.guide->begin(prompt_.tokens));
      workshop.masks.request(id_, guide_, kNoToken);
    }
  }

  ~ChoiceLane() override { workshop_.fleet.remove(id_); }

  void set_paused(bool paused) override { workshop_.fleet.set_paused(id_, paused); }

 private:
  void on_output(core::event::Output output) override {
    Delta& pending = writer_.pending();
    if (!job_.streamed) hold(entries_in(output.prompt_scores) + entries_in(output.tokens));
    std::ranges::move(output.prompt_scores, std::back_inserter(pending.prompt_scores));
    if (output.tokens.empty() && !output.finish) return;

    const bool is_first = !timeline().first_output;
    if (is_first) {
      pending.cached_tokens = static_cast<int32_t>(timeline().cached_tokens);
      owner_.on_prompt_computed(prompt_index_);
    }
    const int32_t generated_before = writer_.generated();
    const std::optional<FinishReason> finish = finish_of(output);
    writer_.append(std::move(output.tokens), finish);
    meter_.on_output(writer_.generated() - generated_before);
    if (!output.embedding.empty()) pending.embedding = shape(std::move(output.embedding));

    if (pending.finish) {
      workshop_.fleet.remove(id_);  // The scheduler does not know of stop strings.
      hold(-held_);
      end(pending.finish == FinishReason::kStop ? Outcome::kStop : Outcome::kLength);
    } else if (guide_) {
      workshop_.masks.request(id_, guide_, pending.tokens.back().token);
    }
    const bool has_enough = is_first || std::ssize(pending.tokens) >= job_.stream_interval;
    if (pending.finish || (job_.streamed && has_enough)) owner_.on_delta(writer_.take());
  }

  void hold(int64_t entries) {
    held_ += entries;
    owner_.on_held(entries);
  }

  std::vector<float> shape(std::vector<float> embedding) const {
    embedding.resize(job_.dimensions);
    if (workshop_.model.config.embedding.normalize) normalize(embedding);
    return embedding;
  }

  const Job& job_;
  DeltaWriter writer_;
  core::SequenceId id_ = 0;
  int64_t held_ = 0;
  std::shared_ptr<Guide> guide_;
};

}  // namespace

std::unique_ptr<Lane> start_choice(const Workshop& workshop, LaneOwner& owner, int32_t prompt,
                                   int32_t choice) {
  return std::make_unique<ChoiceLane>(workshop, owner, prompt, choice);
}

}  // namespace relight::engine
