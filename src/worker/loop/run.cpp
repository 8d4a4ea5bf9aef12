#include "worker/loop/run.h"

#include <cstdlib>
#include <thread>

#include "common/base/logging/log.h"
#include "common/ipc/keeper/keeper_link.h"
#include "worker/loop/worker.h"

namespace relight::worker {
namespace {

using namespace std::chrono_literals;

// Long enough for the front to hear of the rank that really failed.
constexpr Duration kBystanderDelay = 500ms;
// A standby is started as a recovery ends. Opening a GPU takes locks in its driver, which the first
// steps after the fault would wait for.
constexpr Duration kStandbyDelay = 1s;

int complain(const Error& error) {
  log::error("{}", error.message);
  return EXIT_FAILURE;
}

// Dying at once would race with the report, and tidying up could wait for a device that is stuck.
[[noreturn]] void report_and_await_death(ipc::Channel& front, const Error& error) {
  if (error.kind == ErrorKind::kUnavailable) std::this_thread::sleep_for(kBystanderDelay);
  front.send(protocol::FromWorker{protocol::Failure{error}});
  while (front.await<protocol::ToWorker>()) {
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

int run(OpenDevice open_device) {
  Result<ipc::KeeperLink> keeper = ipc::KeeperLink::open();
  if (!keeper) {
    const auto device = open_device({});
    return complain(device ? keeper.error() : device.error());
  }
  keeper->rest(kStandbyDelay);
  const ipc::Welcome& welcome = keeper->welcome();
  const auto device = open_device(
      {.local_index = welcome.seat, .local_workers = welcome.seats, .cpus = welcome.cpus});

  Result<ipc::KeeperLink::Duty> duty = keeper->await_duty();
  // A standby whose keeper has gone was never needed.
  if (!duty) return keeper->is_open() ? complain(duty.error()) : EXIT_SUCCESS;
  if (!device) report_and_await_death(duty->front, device.error());
  Worker worker(**device, *keeper, *duty);
  report_and_await_death(duty->front, worker.serve().error());
}

}  // namespace relight::worker
