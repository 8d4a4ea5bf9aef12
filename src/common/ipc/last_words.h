#pragma once

#include <atomic>

#include "common/ipc/keeper/keeper_messages.h"

namespace relight::ipc {

// Leaves no core dump, which would delay its death and hold prompts, and notes whether a fatal
// signal was another process's doing.
void note_fatal_signals(std::atomic<bool>& came_from_outside);

// Makes this process a good one to lose: the OOM killer's first choice, and noting in `page`
// what its exit status will not show.
void prepare_for_death(WorkerPage& page);

}  // namespace relight::ipc
