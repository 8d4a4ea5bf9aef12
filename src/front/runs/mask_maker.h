#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "front/budget/tenant.h"
#include "front/core/sequence_spec.h"
#include "front/fleet/fleet.h"
#include "front/intake/guide.h"
#include "front/threads/event_loop.h"
#include "front/threads/task_pool.h"

namespace relight::engine {

// One choice's way through its request's grammar.
struct GuidedChoice {
  // A large grammar is slow to copy, so the choice gets its own guide with its first mask.
  std::shared_ptr<const Guide> pattern;
  std::vector<Token> prompt;
  std::vector<Token> earlier;  // That an earlier front generated.
  std::optional<Guide> guide;
  Duration last_mask_took{};
  bool looks_ahead = true;  // Until that proves slow.
};

// Computes token masks off the engine's thread, so that a slow grammar delays only its own row.
class MaskMaker {
 public:
  MaskMaker(EventLoop& loop, Fleet& fleet);

  // Gives the sequence the mask that follows its `latest` tokens, and those that would follow each
  // of the `guesses`, or fails it. Ask for one at a time.
  void request(core::SequenceId id, const Tenant& tenant, std::shared_ptr<GuidedChoice> choice,
               std::vector<Token> latest = {}, std::vector<Token> guesses = {});

  // How much longer the next step should wait for masks. Most take microseconds, and a row that
  // missed its step would run at half speed. Those known to be slower are not waited for.
  Duration worth_waiting();

 private:
  EventLoop& loop_;
  Fleet& fleet_;
  uint64_t round_ = 1;   // Masks are waited for only in the round in which they were asked for.
  int32_t awaited_ = 0;  // Of this round.
  Time deadline_;
  TaskPool threads_;
};

}  // namespace relight::engine
