#include "worker/loop/collectives/gloo_communicator.h"

namespace relight::worker {

Result<std::unique_ptr<backend::Communicator>> open_gloo_communicator(RankGrid, const std::string&,
                                                                      ipc::Channel&) {
  return configuration_error(
      "This build has no Gloo, so one replica cannot span hosts. Install libgloo-dev and build "
      "again.");
}

}  // namespace relight::worker
