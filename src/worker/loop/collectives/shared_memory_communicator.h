#pragma once

#include <memory>

#include "worker/backend/communicator.h"
#include "worker/loop/rank_grid.h"

namespace relight::worker {

// For the ranks on one host, which all pass the same fresh `memory`. Its waits have no deadline of
// their own: the front sees that progress has stopped, and kills the group.
Result<std::unique_ptr<backend::Communicator>> open_shared_memory_communicator(int memory,
                                                                               RankGrid grid,
                                                                               bool may_spin);

}  // namespace relight::worker
