#pragma once

#include <memory>
#include <string>

#include "common/ipc/channel.h"
#include "worker/backend/communicator.h"
#include "worker/loop/rank_grid.h"

namespace relight::worker {

// TCP among all ranks of a group, which must all call this. Each listens on its `address` only
// until the others have connected, and they find each other through the front. A lost peer is an
// error of the kind kUnavailable.
Result<std::unique_ptr<backend::Communicator>> open_gloo_communicator(RankGrid grid,
                                                                      const std::string& address,
                                                                      ipc::Channel& front);

}  // namespace relight::worker
