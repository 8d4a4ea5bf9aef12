#pragma once

#include <memory>

#include "common/ipc/keeper/keeper_link.h"
#include "common/protocol/messages.h"
#include "worker/backend/communicator.h"
#include "worker/loop/rank_grid.h"

namespace relight::worker {

RankGrid grid_of(const protocol::Load& load);

// Reaches each peer by the best way, shared memory or the network, and shows in the worker's page
// when it is waiting for one. Null in a group of one.
Result<std::unique_ptr<backend::Communicator>> open_group_communicator(const protocol::Load& load,
                                                                       ipc::KeeperLink& keeper,
                                                                       ipc::KeeperLink::Duty& duty);

}  // namespace relight::worker
