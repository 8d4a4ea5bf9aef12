#pragma once

// A worker with no model, which does what a plan's first row tells it. Its token is its rank, it
// finds block `rank` damaged, and it refuses a model or adapter whose folder is "bad".

#include <cstdint>

#include "common/protocol/step.h"

namespace relight::ipc {

enum class Act : uint8_t {
  kAnswer,
  kSegfault,
  kAbort,
  kExit,
  kExhaustMemory,
  kReportEcc,
  kSpin,
  kWorkForever,
  kSendNoise,
  kAnswerTwice,
  kAnswerOldEpoch,
};

// One rank acts. The others answer if it does, and otherwise wait for it.
inline protocol::StepPlan script(protocol::Epoch epoch, protocol::StepId id, Act act, int rank) {
  return {.epoch = epoch, .id = id, .rows = {{.slot = rank, .first = static_cast<int>(act)}}};
}

}  // namespace relight::ipc
