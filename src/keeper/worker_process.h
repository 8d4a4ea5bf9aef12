#pragma once

#include <sys/types.h>

#include <optional>

#include "common/base/memory/host_memory.h"
#include "common/base/memory/vault.h"
#include "common/ipc/channel.h"
#include "common/ipc/keeper/keeper_messages.h"
#include "common/ipc/process.h"

namespace relight::ipc {

// What is known of how a worker ended.
struct Ending {
  int wait_status = 0;
  bool signalled_from_outside = false;
  bool allocation_failed = false;
  bool oom_killer_ran = false;
};

WorkerDied explain(const Ending& ending);

// A worker as its keeper sees it.
class WorkerProcess {
 public:
  static Result<WorkerProcess> start(Command command, const Welcome& welcome, const Poller& poller);

  pid_t pid() const { return pid_; }
  void assign(const Assignment& assignment, std::vector<UniqueFd> fds);
  void kill() const;

  void answer_requests(Vault& vault);
  LifeSigns life_signs() const;

  // Reaps it if it has died. Nothing else may be called after that.
  std::optional<WorkerDied> check();

 private:
  WorkerProcess(pid_t pid, Channel channel, Mapping page);
  const WorkerPage& page() const;

  pid_t pid_;
  Channel channel_;
  Mapping page_;
  int64_t earlier_oom_kills_;
  bool frozen_ = false;
};

}  // namespace relight::ipc
