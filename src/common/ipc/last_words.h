#pragma once

#include "common/ipc/keeper_messages.h"

namespace relight::ipc {

// Makes this process a good one to lose: the OOM killer's first choice, with no core dump to delay
// its death or to hold prompts, and noting in `page` what its exit status will not show.
void prepare_for_death(WorkerPage& page);

}  // namespace relight::ipc
