#include "tests/front/hosts/scripted_worker.h"

#include <csignal>
#include <cstdlib>
#include <new>
#include <thread>

#include "common/ipc/keeper/keeper_link.h"
#include "common/protocol/messages.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;
using namespace protocol;

void perform(const StepPlan& plan, int rank, Channel& front, WorkerPage& page) {
  StepResult result{.epoch = plan.epoch,
                    .id = plan.id,
                    .damaged_blocks = {rank},
                    .rows = {{.tokens = {{.token = rank}}}}};
  Act act = static_cast<Act>(plan.rows.at(0).first);
  if (act != Act::kAnswer && plan.rows[0].slot != rank) {
    page.waits_for_peer = true;
    act = Act::kSpin;
  }
  switch (act) {
    case Act::kAnswer:
      break;
    case Act::kSegfault:
      std::raise(SIGSEGV);
      break;
    case Act::kAbort:
      std::abort();
    case Act::kExit:
      std::_Exit(7);
    case Act::kExhaustMemory:
      std::get_new_handler()();
      break;
    case Act::kReportEcc:
      return front.send(FromWorker{Failure{{.kind = ErrorKind::kDeviceMemory, .message = "ECC"}}});
    case Act::kSpin:
    case Act::kWorkForever:
      for (;; std::this_thread::sleep_for(1ms)) {
        if (act == Act::kWorkForever) page.progress.advance();
      }
    case Act::kSendNoise:
      std::ignore = ::write(front.fd(), "not a message", 13);
      return;
    case Act::kAnswerTwice:
      front.send(FromWorker{result});
      break;
    case Act::kAnswerOldEpoch:
      --result.epoch;
      break;
  }
  front.send(FromWorker{result});
}

Result<void> serve() {
  KeeperLink keeper = TRY(KeeperLink::open());
  KeeperLink::Duty duty = TRY(keeper.await_duty());
  Channel& front = duty.front;
  const auto load = std::get<Load>(TRY(front.await<ToWorker>()));
  keeper.page().device_is_open = true;
  if (load.memory_budget == 0) front.send(FromWorker{BudgetMeasured{::getpid()}});
  if (load.config.model_folder == "bad") {
    front.send(FromWorker{Failure{configuration_error("The checkpoint is damaged.")}});
  } else {
    front.send(FromWorker{RankReport{.device = duty.model_folder,
                                     .buffer_bytes = load.memory_budget,
                                     .bytes_left = ::getpid()}});
  }

  while (true) {
    const ToWorker order = TRY(front.await<ToWorker>());
    if (const auto* plan = std::get_if<StepPlan>(&order)) {
      perform(*plan, load.rank, front, keeper.page());
    } else if (const auto* adapter = std::get_if<Adapter>(&order)) {
      front.send(adapter->files.path == "bad"
                     ? FromWorker{AdapterFailed{adapter->id, configuration_error("No adapter.")}}
                     : FromWorker{AdapterAdded{adapter->id}});
    } else {
      const bool found = TRY(keeper.find("kv")) >= 0;
      if (!found) TRY(keeper.keep("kv", TRY(create_shared_memory("kv", 1))));
      front.send(FromWorker{KvAttached{found}});
    }
  }
}

}  // namespace
}  // namespace relight::ipc

int main(int argc, char** /*argv*/) {
  if (argc > 1) return EXIT_SUCCESS;  // --probe
  return relight::ipc::serve() ? EXIT_SUCCESS : EXIT_FAILURE;
}
