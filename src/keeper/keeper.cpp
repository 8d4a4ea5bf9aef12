#include "keeper/keeper.h"

#include <sys/signalfd.h>

#include <csignal>
#include <map>
#include <optional>
#include <thread>

#include "common/base/machine.h"
#include "common/base/overloaded.h"
#include "common/ipc/cpu_shares.h"
#include "common/ipc/lending/shelf.h"
#include "common/ipc/network.h"
#include "keeper/worker_process.h"

namespace relight::ipc {
namespace {

class Keeper {
 public:
  Keeper(KeeperConfig config, UniqueFd front, const Poller& poller)
      : config_(std::move(config)),
        poller_(poller),
        front_(std::move(front)),
        cpus_(describe_cpus(config_.cpus.empty() ? allowed_cpus() : config_.cpus)),
        cpu_quota_(config_.cpus.empty() ? usable_cpu_count() : std::ssize(cpus_)) {
    front_.watch(poller);
  }

  // Returns whether there is more to do.
  Result<bool> service() {
    for (auto& [seat, place] : places_) tend(seat, place);
    while (const std::optional<ToKeeper> order = TRY(front_.receive<ToKeeper>())) {
      if (std::holds_alternative<Dismiss>(*order)) return false;
      std::visit([&](const auto& each) { obey(each); }, *order);
    }
    if (!front_.is_open()) TRY(await_next_front());
    return true;
  }

 private:
  struct Place {
    StartWorker order;  // The latest.
    LocalVault vault;
    std::optional<WorkerProcess> worker;
    std::optional<WorkerProcess> standby;
    std::vector<StopWorker> unanswered_stops;
  };

  // The memory through which one epoch of a group's workers talk.
  struct Exchange {
    protocol::Epoch epoch = 0;
    UniqueFd memory;
  };

  // The weights and caches wait for it. The workers hold the old front's sequences, so they go.
  Result<void> await_next_front() {
    const Error gone = make_error(ErrorKind::kUnavailable, "The front has gone.");
    if (!next_fronts_.is_open()) return gone;
    for (auto& [seat, place] : places_) {
      if (place.worker) place.worker->kill();
    }
    for (auto& [seat, place] : places_) {
      for (tend(seat, place); place.worker; tend(seat, place)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
    exchanges_.clear();  // Its epochs count from the start.
    if (!next_fronts_.await<NextFront>()) return gone;
    front_ = Channel(next_fronts_.take_descriptor());
    front_.watch(poller_);
    return {};
  }

  void obey(const Introduction&) {
    shelf_door_ = front_.take_descriptor();
    if (UniqueFd socket = front_.take_descriptor()) next_fronts_ = Channel(std::move(socket));
  }

  void obey(const StartWorker& order) {
    Place& place = places_[order.seat];
    place.order = order;
    if (const Result<void> started = start_worker(place)) {
      report({order.seat, WorkerStarted{place.worker->pid()}});
    } else {
      report({order.seat, WorkerNotStarted{started.error()}});
    }
  }

  // Without a standby recovery is only slower, so a failure goes unreported.
  void obey(const StartStandby& order) {
    Place& place = places_[order.seat];
    if (place.standby) return;
    if (Result<WorkerProcess> started = start_process(place.order)) {
      place.standby = *std::move(started);
    }
  }

  void obey(const StopWorker& order) {
    Place& place = places_[order.seat];
    place.unanswered_stops.push_back(order);
    if (place.worker) place.worker->kill();
    tend(order.seat, place);
  }

  void obey(const Probe&) {
    for (const auto& [seat, place] : places_) {
      if (place.worker) report({seat, place.worker->life_signs()});
    }
    front_.send(FromKeeper{ProbeAnswer{}});
  }

  void obey(const Dismiss&) {}

  // The front repeats it, so a failure needs no remedy.
  void obey(const Retain& order) const {
    if (Result<Channel> shelf = visit_shelf(shelf_door_.get())) shelf->send(ToShelf{order});
  }

  Result<WorkerProcess> start_process(const StartWorker& order) const {
    const CpuShare share = share_cpus(cpus_, cpu_quota_, order.seat, order.seats);
    Command command = TRY(config_.programs->worker_command(order.device));
    return WorkerProcess::start(
        std::move(command),
        {.seat = order.seat, .seats = order.seats, .cpus = share.cpus, .shares_cpus = share.shared},
        poller_);
  }

  Result<void> start_worker(Place& place) {
    const StartWorker& order = place.order;
    Assignment assignment{.model_folder = config_.model_folder};
    std::vector<UniqueFd> fds = descriptors(TRY(exchange_memory(order)));
    fds.push_back(TRY(duplicate(shelf_door_.get())));
    if (order.ticket.empty()) {
      fds.push_back(front_.take_descriptor());
    } else {
      const Endpoint front = TRY(peer_endpoint(front_.fd()));
      assignment.invitation = {front.address, front.port, order.ticket};
    }
    // A frozen standby would cost a hang timeout.
    if (place.standby && !place.standby->life_signs().frozen) {
      place.worker = std::exchange(place.standby, std::nullopt);
    } else {
      place.worker = TRY(start_process(order));
    }
    place.worker->assign(assignment, std::move(fds));
    return {};
  }

  Result<UniqueFd> exchange_memory(const StartWorker& order) {
    Exchange& exchange = exchanges_[order.group];
    if (!exchange.memory || exchange.epoch != order.epoch) {
      exchange = {.epoch = order.epoch, .memory = TRY(create_shared_memory("exchange", 0))};
    }
    return duplicate(exchange.memory.get());
  }

  void tend(Seat seat, Place& place) {
    if (place.standby) {
      place.standby->answer_requests(place.vault);
      if (place.standby->check()) place.standby.reset();
    }
    if (place.worker) {
      place.worker->answer_requests(place.vault);
      const std::optional<WorkerDied> death = place.worker->check();
      if (!death) return;
      place.worker.reset();
      report({seat, *death});
    }
    for (const StopWorker& order : std::exchange(place.unanswered_stops, {})) {
      if (order.discard_memory) place.vault = {};
      report({seat, WorkerReaped{}});
    }
  }

  void report(const SeatNews& news) { front_.send(FromKeeper{news}); }

  KeeperConfig config_;
  const Poller& poller_;
  Channel front_;
  Channel next_fronts_;
  UniqueFd shelf_door_;
  std::vector<Cpu> cpus_;
  int cpu_quota_;
  std::map<Seat, Place> places_;
  std::map<int32_t, Exchange> exchanges_;
};

// Readable when a child has died, stopped or continued.
Result<UniqueFd> child_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  UniqueFd fd(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd) return errno_error("watch for the workers' deaths");
  return fd;
}

}  // namespace

Result<Command> keeper_command(const KeeperConfig& config, int socket) {
  Command command = TRY(config.programs->keeper_command());
  command.socket = socket;
  if (!config.model_folder.empty()) command.arguments = {"--model", config.model_folder};
  for (const int cpu : config.cpus) {
    command.arguments.insert(command.arguments.end(), {"--cpu", std::to_string(cpu)});
  }
  return command;
}

Result<void> run_keeper(const std::filesystem::path& program_folder,
                        const std::vector<std::string>& arguments) {
  UniqueFd front = TRY(join_parent());
  KeeperConfig config{.programs = HostPrograms::inherit(program_folder)};
  for (size_t i = 0; i + 1 < arguments.size(); i += 2) {
    if (arguments[i] == "--model") config.model_folder = arguments[i + 1];
    if (arguments[i] == "--cpu") config.cpus.push_back(std::stoi(arguments[i + 1]));
  }
  raise_descriptor_limit();  // A host's memory is many descriptors.

  const Poller poller = TRY(Poller::create());
  const UniqueFd signals = TRY(child_signals());
  const Poller::Watch watch(poller, signals.get());
  Keeper keeper(std::move(config), std::move(front), poller);
  while (TRY(keeper.service())) {
    poller.wait();
    signalfd_siginfo signal{};
    std::ignore = ::read(signals.get(), &signal, sizeof signal);
  }
  return {};
}

}  // namespace relight::ipc
