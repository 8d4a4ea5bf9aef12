#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "common/base/result.h"
#include "front/deployment/served_model.h"
#include "front/fleet/fleet.h"
#include "front/intake/job.h"
#include "front/request/reply.h"
#include "front/runs/choice_meter.h"
#include "front/runs/mask_maker.h"
#include "front/telemetry/metrics.h"

namespace relight::engine {

// What lanes work with. All of it belongs to the engine's thread.
struct Workshop {
  const ServedModel& model;
  Fleet& fleet;
  MaskMaker& masks;
  Metrics& metrics;
  // From this length on, a prompt's other choices wait for the first to fill the prefix cache.
  int32_t shared_prompt_tokens = 0;
};

// The request, as its lanes see it.
class LaneOwner {
 public:
  virtual const Job& job() const = 0;
  // The prefix cache now holds the prompt, as far as it ever will.
  virtual void on_prompt_computed(int32_t prompt, int64_t cached_tokens) = 0;
  // A lane's output takes this many more bytes; fewer, if negative.
  virtual void on_held(int64_t bytes) = 0;
  virtual void on_fault(uint64_t number) = 0;
  virtual void on_delta(Delta delta) = 0;
  virtual void on_failed(const Error& error) = 0;

 protected:
  ~LaneOwner() = default;
};

// A part of a request that runs by itself: one choice, or one prompt's beam search. It starts when
// it is made, and destroying it removes its sequences.
class Lane : protected SequenceListener {
 public:
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  virtual ~Lane() = default;

  virtual void set_paused(bool paused) = 0;

  // Counts it as ended, unless it has been.
  void end(Outcome outcome) {
    if (!std::exchange(ended_, true)) meter_.end(outcome);
  }
  bool has_ended() const { return ended_; }
  const Timeline& timeline() const { return meter_.timeline(); }

 protected:
  Lane(const Workshop& workshop, LaneOwner& owner, int32_t prompt)
      : workshop_(workshop),
        owner_(owner),
        prompt_index_(prompt),
        prompt_(owner.job().prompts[prompt]),
        meter_(workshop.metrics, owner.job(), prompt_) {}

  const std::string& request_id() const final { return owner_.job().id; }
  void on_scheduled(int32_t replica, int32_t cached_tokens) final {
    meter_.on_scheduled(replica, cached_tokens);
  }
  void on_fault(uint64_t number) final { owner_.on_fault(number); }
  void on_failed(const Error& error) final { owner_.on_failed(error); }

  const Workshop& workshop_;
  LaneOwner& owner_;
  const int32_t prompt_index_;
  const JobPrompt& prompt_;
  ChoiceMeter meter_;

 private:
  bool ended_ = false;
};

// Choice `choice` of the prompt's n; or its embedding.
std::unique_ptr<Lane> start_choice(const Workshop& workshop, LaneOwner& owner, int32_t prompt,
                                   int32_t choice);
// All n of the prompt's choices.
std::unique_ptr<Lane> start_beam_search(const Workshop& workshop, LaneOwner& owner, int32_t prompt);

}  // namespace relight::engine
