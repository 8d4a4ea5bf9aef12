#pragma once

#include <cstdint>
#include <memory>

#include "common/base/clock.h"
#include "front/core/sequence_spec.h"
#include "front/fleet/fleet.h"
#include "front/intake/guide.h"
#include "front/threads/event_loop.h"
#include "front/threads/task_pool.h"

namespace relight::engine {

// Computes token masks off the engine's thread, so that a slow grammar delays only its own row.
class MaskMaker {
 public:
  MaskMaker(EventLoop& loop, Fleet& fleet);

  // Gives the sequence the mask that follows `last`, or fails it. Ask for one at a time.
  void request(core::SequenceId id, std::shared_ptr<Guide> guide, Token last);

  // How much longer the next step should wait for masks. Most take microseconds, and a row that
  // missed its step would run at half speed.
  Duration worth_waiting();

 private:
  EventLoop& loop_;
  Fleet& fleet_;
  uint64_t round_ = 0;   // Masks are waited for only in the round in which they were asked for.
  int32_t awaited_ = 0;  // Of this round.
  Time deadline_;
  TaskPool threads_;
};

}  // namespace relight::engine
