#pragma once

#include <filesystem>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "common/base/memory/host_memory.h"
#include "common/calls/messages.h"
#include "common/ipc/channel.h"
#include "common/ipc/process.h"
#include "common/ipc/program.h"
#include "common/protocol/fault.h"

namespace relight::edge {

// relight-front and its libraries, as start-up or a reload opened them.
struct FrontProgram {
  static Result<std::shared_ptr<const FrontProgram>> open(const std::filesystem::path& folder);

  ipc::Program program;
  std::vector<ipc::Program> libraries;
};

// Starts the edge's children, and reaps those that have been killed. Reaping one that holds much
// memory takes long, so nobody waits.
class Graveyard {
 public:
  explicit Graveyard(ipc::Poller& poller) : poller_(poller) {}

  // Each must be buried.
  Result<ipc::ProcessTree> start(const ipc::Command& command);
  void bury(ipc::ProcessTree tree);
  void service();
  // What a dead front had started, such as Ray's driver, becomes this process's to reap.
  void reap_orphans() const;

 private:
  ipc::Poller& poller_;
  std::set<pid_t> roots_;
  std::list<ipc::ProcessTree> dying_;
};

// One front, as the edge sees it. Destroying it kills it.
class FrontProcess {
 public:
  static Result<std::unique_ptr<FrontProcess>> start(const FrontProgram& program,
                                                     const calls::ToFront& order,
                                                     ipc::Poller& poller, Graveyard& graveyard,
                                                     Time now);

  FrontProcess(ipc::ProcessTree tree, ipc::Poller& poller, Graveyard& graveyard, Time now);
  ~FrontProcess();

  pid_t pid() const { return tree_.pid(); }
  ipc::Channel& estate_socket() { return estate_; }
  void send(const calls::ToFront& message) { link_.send(message); }

  // Some of what it has said. One of another version says that it has Ended.
  std::vector<calls::FromFront> hear(Time now);
  Duration silence(Time now) const { return now - heard_at_; }

  struct Death {
    protocol::Fault fault;
    bool is_evidence = false;  // Against the calls that it held.
  };
  // Once all that it said has been heard, or it has been silent for `patience`.
  std::optional<Death> check(Time now, Duration patience);

 private:
  ipc::ProcessTree tree_;
  ipc::Poller& poller_;
  Graveyard& graveyard_;
  ipc::Channel link_;
  ipc::Channel estate_;
  Mapping last_words_;
  const int64_t earlier_oom_kills_;
  Time heard_at_;
  bool has_greeted_ = false;
  std::optional<Error> garbage_;
};

}  // namespace relight::edge
