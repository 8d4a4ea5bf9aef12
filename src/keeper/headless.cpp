#include "keeper/headless.h"

#include <poll.h>
#include <sys/prctl.h>

#include <csignal>
#include <iostream>
#include <optional>
#include <thread>

#include "common/base/logging/log.h"
#include "common/ipc/channel.h"
#include "common/ipc/handshake.h"
#include "common/ipc/keeper/keeper_messages.h"
#include "common/ipc/lending/shelf.h"
#include "common/ipc/network.h"
#include "keeper/keeper.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

constexpr Duration kConnectPatience = 1s;
constexpr Duration kAnswerPatience = 10s;
constexpr Duration kRetryPause = 100ms;
constexpr Duration kKeeperCheckPeriod = 50ms;
// For a keeper to read what the front said last.
constexpr Duration kLastWordsPatience = 50ms;

Error stranger(const HeadlessConfig& config) {
  return configuration_error(
      "What answers at {}:{} is not a Relight front that holds this secret. Check --master-addr "
      "and --master-port.",
      config.master_address, config.master_port);
}

Result<ToCaller> hear(Channel& front, const HeadlessConfig& config) {
  Result<ToCaller> message = front.await<ToCaller>(kAnswerPatience);
  if (message) return message;
  if (message.error().kind != ErrorKind::kUnavailable) return stranger(config);
  return make_error(ErrorKind::kUnavailable, "Cannot join: {}.", message.error().message);
}

// A keeper that waits between one front and the next.
struct StandingKeeper {
  ProcessTree tree;
  UniqueFd door;
  std::string tenure;
};

struct Joined {
  Channel front;
  std::string tenure;
};

// Only a configuration error is final. A front that turns the host away has no use for its keeper.
Result<Joined> join(const HeadlessConfig& config, const std::string& build,
                    std::optional<StandingKeeper>& keeper) {
  Channel front(TRY(connect_to({config.master_address, config.master_port}, kConnectPatience)));
  front.limit_messages(kMaxHandshakeBytes);
  const ToCaller greeting = TRY(hear(front, config));
  const auto* challenge = std::get_if<Challenge>(&greeting);
  if (challenge == nullptr) return stranger(config);

  JoinRequest request{.node_rank = config.node_rank, .build = build, .nonce = random_token()};
  request.proof = prove(config.secret, Prover::kHost, *challenge, request);
  front.send(FromCaller{request});

  const ToCaller answer = TRY(hear(front, config));
  if (const auto* rejection = std::get_if<Rejection>(&answer)) {
    keeper.reset();
    return Error{.kind = rejection->is_final ? ErrorKind::kConfiguration : ErrorKind::kUnavailable,
                 .message = rejection->reason};
  }
  const auto* admission = std::get_if<Admission>(&answer);
  if (admission == nullptr ||
      !secrets_match(admission->proof, prove(config.secret, Prover::kFront, *challenge, request))) {
    return stranger(config);
  }
  fail_when_cut_off(front.fd(), std::chrono::milliseconds(admission->timeout_ms));
  return Joined{std::move(front), admission->tenure};
}

Result<StandingKeeper> start_standing_keeper(const KeeperConfig& config,
                                             const std::string& tenure) {
  SocketPair link = TRY(make_socket_pair());
  SocketPair door = TRY(make_socket_pair());
  ProcessTree tree = TRY(ProcessTree::start(TRY(keeper_command(config, link.far.get()))));
  UniqueFd shelf_door = TRY(duplicate(config.shelf_door));
  // It takes this for a front that has come and gone.
  Channel(std::move(link.near))
      .send(ToKeeper{Introduction{}}, descriptors(std::move(shelf_door), std::move(door.far)));
  return StandingKeeper{std::move(tree), std::move(door.near), tenure};
}

// Lends the front a keeper until either ends. A host that was given up comes back with nothing from
// the old epoch, since its tenure has changed. Returns whether the front dismissed it.
Result<bool> keep(const KeeperConfig& config, const Joined& joined,
                  std::optional<StandingKeeper>& keeper) {
  if (keeper && (keeper->tenure != joined.tenure || keeper->tree.exit_status())) keeper.reset();
  if (!keeper) keeper.emplace(TRY(start_standing_keeper(config, joined.tenure)));
  // If that fails, the keeper has died, which the loop finds.
  std::ignore = Channel::send_empty(keeper->door.get(), TRY(duplicate(joined.front.fd())));
  pollfd link{.fd = joined.front.fd(), .events = POLLRDHUP};
  while (!keeper->tree.exit_status() && ::poll(&link, 1, kKeeperCheckPeriod / 1ms) <= 0) {
  }
  const std::optional<int> status = keeper->tree.await_exit_status(kLastWordsPatience);
  if (status || keeper->tree.is_frozen()) keeper.reset();
  return status == kDismissed;
}

}  // namespace

Result<void> run_headless(const HeadlessConfig& config) {
  // Both outlast every keeper, so each starts from the same programs and files.
  Estate none;
  const auto programs = TRY(HostPrograms::open(config.program_folder, none));
  const auto shelf = TRY(Shelf::create());
  const KeeperConfig keeper_config{.programs = programs,
                                   .shelf_door = shelf->door(),
                                   .cpus = config.cpus,
                                   .model_folder = config.model_folder};
  const std::string build =
      TRY(identify_build(programs->keeper(), programs->worker(DeviceKind::kCpu)));
  std::optional<StandingKeeper> keeper;
  for (std::string last_obstacle;; std::this_thread::sleep_for(kRetryPause)) {
    // The keeper may have been slow to read the last front's dismissal.
    if (keeper && keeper->tree.exit_status() == kDismissed) return {};
    const Result<Joined> front = join(config, build, keeper);
    if (!front) {
      if (front.error().kind == ErrorKind::kConfiguration) return front.error();
      if (std::exchange(last_obstacle, front.error().message) != front.error().message) {
        log::info("Waiting for the front. {}", last_obstacle);
      }
      continue;
    }
    last_obstacle.clear();
    log::info("Joined the front at {}:{} as node {}.", config.master_address, config.master_port,
              config.node_rank);
    if (TRY(keep(keeper_config, *front, keeper))) return {};
    log::warning("Lost the front or the keeper. This host's workers have been stopped.");
  }
}

Result<void> join_for_ray(const std::filesystem::path& program_folder) {
  // The actor's own death is the one sign that Ray has taken this host away.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  HeadlessConfig config{.program_folder = program_folder};
  if (!(std::cin >> config.master_address >> config.master_port >> config.node_rank >>
        config.secret)) {
    return configuration_error("--join is for Ray. Use `relight serve MODEL --headless` instead.");
  }
  return run_headless(config);
}

}  // namespace relight::ipc
