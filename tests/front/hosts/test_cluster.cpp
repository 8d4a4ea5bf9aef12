#include "tests/front/hosts/test_cluster.h"

#include <poll.h>

#include <fstream>

#include "common/ipc/lending/shelf.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::ipc {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

const fs::path& test_programs() {
  static const TempFolder folder;
  if (fs::is_empty(folder.path())) {
    fs::create_symlink(KEEPER_PROGRAM, folder.path() / "relight-keeper");
    fs::create_symlink(SCRIPTED_WORKER_PROGRAM, folder.path() / "relight-worker");
    fs::create_symlink(SCRIPTED_WORKER_PROGRAM, folder.path() / "relight-worker-cuda");
  }
  return folder.path();
}

ClusterConfig layout(int tensor_ranks, int stages, int groups) {
  return {.program_folder = test_programs(),
          .worker = {.tensor_parallel_size = tensor_ranks, .pipeline_parallel_size = stages},
          .shelf = must(Shelf::create()),
          .groups = groups,
          .keeper_timeout = 1000h};
}

pid_t parent_of(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  pid_t parent = 0;
  for (std::string word; status >> word;) {
    if (word == "PPid:") status >> parent;
  }
  return parent;
}

std::vector<pid_t> children_of(pid_t pid) {
  std::vector<pid_t> children;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    const auto other =
        static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (other > 0 && parent_of(other) == pid) children.push_back(other);
  }
  return children;
}

bool exists(pid_t pid) { return fs::exists(fmt::format("/proc/{}", pid)); }

TestCluster::TestCluster(const ClusterConfig& config)
    : cluster_(must(Cluster::create(config))), events_(config.groups) {}

bool TestCluster::bring_up(int index) {
  group(index).start(++epoch_, {});
  reports = expect<event::Loaded>(index).ranks;
  group(index).attach_kv(8);
  return expect<event::Ready>(index).kv_survived;
}

bool TestCluster::restart(bool discard_memory) {
  group().stop(discard_memory);
  expect<event::Stopped>();
  return bring_up();
}

void TestCluster::act(Act act, int rank, int index) {
  group(index).send(script(epoch_, ++step_, act, rank));
}

void TestCluster::run_until(const std::function<bool()>& done, Duration tick) {
  const Time deadline = std::chrono::steady_clock::now() + 30s;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("nothing happened");
    pollfd wanted{.fd = cluster_->poll_fd(), .events = POLLIN};
    ::poll(&wanted, 1, 5);
    cluster_->service(now_ += tick);
    for (int index = 0; index < std::ssize(events_); ++index) {
      for (GroupEvent& event : group(index).take_events()) {
        if (std::holds_alternative<event::Progressed>(event)) {
          ++progress_events;
        } else {
          events_[index].push_back(std::move(event));
        }
      }
    }
  }
}

GroupEvent TestCluster::next_event(int index) {
  run_until([&] { return has_event(index); });
  GroupEvent event = std::move(events_[index].front());
  events_[index].pop_front();
  return event;
}

}  // namespace relight::ipc
