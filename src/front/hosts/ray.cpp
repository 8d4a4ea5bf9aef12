#include "front/hosts/ray.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>

#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "common/ipc/channel.h"
#include "common/ipc/programs.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

// For the driver to give its hosts back. Ray would also notice that it was killed, but later.
constexpr Duration kShutdownPatience = 3s;

std::string read_line(int fd) {
  std::string line;
  while (true) {
    char c = 0;
    const ssize_t count = ::read(fd, &c, 1);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0 || c == '\n') return line;
    line += c;
  }
}

}  // namespace

Result<RayDriver> RayDriver::start(const ClusterConfig& config, int32_t ranks) {
  const char* python = std::getenv("RELIGHT_PYTHON");
  const std::filesystem::path folder = std::filesystem::absolute(config.program_folder);
  SocketPair sockets = TRY(make_socket_pair());
  Command command{.program = python != nullptr ? python : "python3",
                  .arguments = {folder / kRayProgram, "--keeper", folder / kKeeperProgram,
                                "--ranks", std::to_string(ranks)},
                  .socket = sockets.far.get()};
  if (config.device == DeviceKind::kCuda) command.arguments.emplace_back("--gpus");
  if (config.hosts > 1) command.arguments.push_back(fmt::format("--hosts={}", config.hosts));
  RayDriver driver(TRY(ProcessTree::start(command)), std::move(sockets.near));
  sockets.far.reset();

  while (const Result<json::value> line = parse_json(read_line(driver.socket_.get()))) {
    const json::object& message = line->as_object();
    if (const json::value* progress = message.if_contains("progress")) {
      log::info("{}", progress->as_string().c_str());
    } else if (const json::value* error = message.if_contains("error")) {
      const bool may_pass = message.at("may_pass").as_bool();
      return make_error(may_pass ? ErrorKind::kUnavailable : ErrorKind::kConfiguration, "{}",
                        error->as_string().c_str());
    } else {
      driver.hosts_ = message.at("hosts").to_number<int32_t>();
      driver.address_ = message.at("address").as_string();
      return driver;
    }
  }
  return ended_early();
}

Error RayDriver::ended_early() {
  return configuration_error("The Ray driver ended early: its output above says why.");
}

RayDriver::~RayDriver() {
  if (!socket_) return;
  ::shutdown(socket_.get(), SHUT_WR);
  process_.await_exit_status(kShutdownPatience);
}

Result<void> RayDriver::invite_hosts(uint16_t port, const std::string& secret) {
  const std::string line = to_json(json::object{{"port", port}, {"secret", secret}}) + "\n";
  if (::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0) {
    return errno_error("reach the Ray driver");
  }
  return {};
}

}  // namespace relight::ipc
