#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/calls/messages.h"
#include "common/ipc/channel.h"
#include "common/ipc/lending/estate.h"
#include "front/program/dispatcher.h"

namespace relight::front {

// The estate that the edge holds. Each call waits for its answer.
class LentEstate final : public ipc::Estate {
 public:
  LentEstate(UniqueFd socket, const calls::Serve& order, Dispatcher& dispatcher);

  Terms terms() const override { return terms_; }
  Result<void> await_turn(uint64_t files_digest) override;
  Result<UniqueFd> find(const std::string& name) override;
  Result<void> keep(const std::string& name, int fd) override;
  void discard(const std::string& prefix) override;
  Result<std::unique_ptr<Keeper>> start_keeper(const ipc::Command& command) override;
  std::unique_ptr<Keeper> inherited_keeper() override;

 private:
  class EdgesKeeper;
  struct Answer {
    UniqueFd fd;
    bool has_keeper = false;
  };

  Result<Answer> ask(const calls::EstateRequest& request, const std::vector<int>& fds = {});

  const Terms terms_;
  Dispatcher& dispatcher_;
  std::mutex mutex_;
  ipc::Channel edge_;
  bool found_keeper_ = false;
};

}  // namespace relight::front
