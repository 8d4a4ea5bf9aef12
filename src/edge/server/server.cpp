#include "edge/server/server.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>
#include <functional>
#include <unordered_set>
#include <utility>

#include "common/base/logging/log.h"
#include "common/ipc/network.h"
#include "edge/http/listener.h"
#include "edge/server/reload_socket.h"
#include "edge/server/session.h"
#include "edge/server/status.h"

namespace relight::http {
namespace {

using namespace std::chrono_literals;
using boost::system::error_code;

constexpr int kSurplusConnections = 128;  // Past the limit, to answer probes and to say why not.
constexpr Duration kTimeToWriteLastReplies = 3s;

void log_failure(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& exception) {
    log::error("A connection was dropped: {}.", exception.what());
  }
}

Result<std::shared_ptr<const Rules>> make_rules(const calls::Plan& plan) {
  TRY(Gate::check(plan.http));
  std::unique_ptr<Transport> transport = TRY(Transport::create(plan.http));
  return std::make_shared<const Rules>(
      Rules{.plan = plan,
            .gate = Gate(plan.http, plan.routes),
            .transport = std::move(transport),
            .budget = std::make_shared<engine::Budget>(options::Settings{.http = plan.http})});
}

Result<void> check_may_follow(const options::HttpSettings& now, const options::HttpSettings& next) {
  // The socket stays as start-up bound it.
  if (next.host != now.host || next.port != now.port || next.uds != now.uds ||
      next.ssl_certfile.empty() != now.ssl_certfile.empty()) {
    return configuration_error(
        "Changing --host, --port or --uds, or turning TLS on or off, takes a restart.");
  }
  // A file that is read while it is being written may well have lost its keys.
  if (next.api_keys.empty() && !now.api_keys.empty()) {
    return configuration_error(
        "With no key left, the server would be open to all. That takes a restart.");
  }
  return {};
}

class AsioServer final : public Server {
 public:
  AsioServer(edge::Launch launch, std::shared_ptr<const Rules> rules, Listener listener)
      : launch_(std::move(launch)),
        listener_(std::move(listener)),
        descriptors_(divide_descriptors(kSurplusConnections)),
        site_{.rules = std::move(rules), .pacer = Pacer(io_.get_executor())} {
    if (descriptors_.surplus_from < launch_.plan.http.max_connections) {
      log::warning("The limit on open files (ulimit -n) allows fewer than {} connections.",
                   descriptors_.surplus_from);
    }
  }

  std::string url() const override { return listener_.url(); }

  Result<void> run() override {
    const auto roster = TRY(
        edge::Roster::create(launch_, [this](const calls::Plan& plan) { return prepare(plan); }));
    site_.roster = roster.get();
    site_.chronicle =
        std::make_shared<status_page::Chronicle>(unix_now(), launch_.plan.crash_report_dir);
    arrivals_.assign(listener_.fd());
    fronts_.assign(roster->poll_fd());
    await_signal();
    // Going on without these two would leave every request waiting for ever.
    const auto must_last = [this](const std::exception_ptr& failure) {
      if (failure && !site_.stopped) std::rethrow_exception(failure);
    };
    asio::co_spawn(io_, keep_time(), must_last);
    asio::co_spawn(io_, hear_fronts(), must_last);
    asio::co_spawn(io_, keep_samples(), asio::detached);
    asio::co_spawn(io_, accept_connections(), asio::detached);
    asio::co_spawn(io_, accept_reloads(), asio::detached);
    io_.run();
    return *roster->outcome();
  }

  void drain() override {
    asio::post(io_, [this] { begin_drain(); });
  }

 private:
  Result<std::function<void()>> prepare(const calls::Plan& plan) {
    TRY(check_may_follow(site_.rules->plan.http, plan.http));
    const std::shared_ptr<const Rules> rules = TRY(make_rules(plan));
    return [this, rules] {
      site_.rules = rules;
      log::set_level(static_cast<log::Level>(rules->plan.log_level));
    };
  }

  // Deadlines pass even when no front says anything.
  Task<> keep_time() {
    for (service_fronts(); !site_.stopped; service_fronts()) {
      error_code cancelled;
      tick_.expires_after(engine::kTick);
      co_await tick_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    }
  }

  Task<> keep_samples() {
    while (!site_.stopped) {
      next_sample_.expires_after(1s);
      co_await take_sample(site_);
      if (!site_.stopped) co_await next_sample_.async_wait(asio::use_awaitable);
    }
  }

  Task<> hear_fronts() {
    while (!site_.stopped) {
      co_await fronts_.async_wait(asio::posix::descriptor_base::wait_read, asio::use_awaitable);
      service_fronts();
    }
  }

  void service_fronts() {
    if (site_.stopped) return;
    edge::Roster& roster = *site_.roster;
    roster.service();
    if (roster.outcome()) return stop();
    int64_t request_memory = 0;
    for (const auto& model : roster.models()) {
      if (model->current() != nullptr)
        request_memory += model->current()->bulletin().request_memory_bytes;
    }
    if (request_memory > 0) site_.rules->budget->set_limit(request_memory);
    if (!roster.has_started() || std::exchange(has_announced_, true)) return;
    for (const auto& model : roster.models()) log::info("Serving {} on {}", model->name(), url());
  }

  Task<> accept_reloads() {
    Result<UniqueFd> listener = listen_for_reloads();
    if (!listener) {
      log::warning("{} SIGHUP still reloads.", listener.error().message);
      co_return;
    }
    reloads_.assign(listener->release());
    asio::steady_timer pause(io_);
    while (!site_.stopped) {
      co_await reloads_.async_wait(asio::posix::descriptor_base::wait_read, asio::use_awaitable);
      const auto caller =
          std::make_shared<UniqueFd>(ipc::accept_connection(reloads_.native_handle()));
      if (!*caller) {  // There may be no descriptor to spare.
        pause.expires_after(100ms);
        co_await pause.async_wait(asio::use_awaitable);
      } else if (const Result<void> allowed = check_may_reload(caller->get()); !allowed) {
        report_reload(caller->get(), allowed.error());
      } else {
        site_.roster->reload([caller](const Result<std::string>& outcome) {
          report_reload(caller->get(), outcome);
        });
      }
    }
  }

  Task<> accept_connections() {
    asio::steady_timer pause(io_);
    while (!site_.stopped) {
      Result<std::optional<Peer>> peer = listener_.accept();
      if (!peer) {
        log::warning("{}", peer.error().message);
        pause.expires_after(100ms);
        co_await pause.async_wait(asio::use_awaitable);
      } else if (!*peer) {
        co_await arrivals_.async_wait(asio::posix::descriptor_base::wait_read, asio::use_awaitable);
      } else {
        welcome(std::move(**peer));
        co_await asio::post(io_, asio::use_awaitable);  // A flood must not starve the others.
      }
    }
  }

  void welcome(Peer peer) try {
    const bool surplus =
        std::ssize(connections_) - surplus_ >= site_.rules->plan.http.max_connections ||
        peer.socket.get() >= descriptors_.surplus_from;
    if (peer.socket.get() >= descriptors_.end || (surplus && surplus_ >= kSurplusConnections))
      return;
    const auto connection = std::make_shared<Connection>(
        io_.get_executor(),
        site_.rules->transport->wrap(io_.get_executor(), listener_.family(),
                                     std::move(peer.socket)),
        site_.rules->plan.http.client_timeout);
    connections_.insert(connection);
    surplus_ += surplus ? 1 : 0;
    Client client{.connection = connection, .address = std::move(peer.address), .surplus = surplus};
    asio::co_spawn(io_, run_session(site_, std::move(client)),
                   [this, connection, surplus](const std::exception_ptr& failure) {
                     if (failure) log_failure(failure);
                     connection->close();
                     connections_.erase(connection);
                     surplus_ -= surplus ? 1 : 0;
                     if (site_.stopped && connections_.empty()) last_call_.cancel();
                   });
  } catch (const std::exception&) {
    log_failure(std::current_exception());
  }

  void await_signal() {
    signals_.async_wait([this](const error_code& cancelled, int number) {
      if (cancelled || site_.stopped) return;
      if (site_.draining && number == SIGINT) {  // A second Ctrl-C means now.
        signals_.clear();
        std::raise(SIGINT);
      }
      number == SIGHUP ? site_.roster->reload([](const Result<std::string>&) {}) : begin_drain();
      await_signal();
    });
  }

  void begin_drain() {
    site_.draining = true;
    site_.roster->drain();
    tick_.cancel();
  }

  // `run` returns when there is nothing left to wait for.
  void stop() {
    site_.draining = site_.stopped = true;
    signals_.cancel();
    tick_.cancel();
    next_sample_.cancel();
    reloads_.close();
    // Others own these descriptors.
    arrivals_.release();
    fronts_.release();
    if (connections_.empty()) return;
    for (const auto& connection : connections_) connection->wake();
    last_call_.expires_after(kTimeToWriteLastReplies);
    last_call_.async_wait([this](const error_code& /*cancelled*/) {
      for (const auto& connection : connections_) connection->close();
    });
  }

  const edge::Launch launch_;
  Listener listener_;
  ConnectionDescriptors descriptors_;
  asio::io_context io_{1};
  Site site_;
  asio::posix::stream_descriptor arrivals_{io_};
  asio::posix::stream_descriptor fronts_{io_};
  asio::posix::stream_descriptor reloads_{io_};
  asio::signal_set signals_{io_, SIGTERM, SIGINT, SIGHUP};
  asio::steady_timer tick_{io_};
  asio::steady_timer next_sample_{io_};
  asio::steady_timer last_call_{io_};
  std::unordered_set<std::shared_ptr<Connection>> connections_;
  int surplus_ = 0;
  bool has_announced_ = false;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(edge::Launch launch) {
  std::shared_ptr<const Rules> rules = TRY(make_rules(launch.plan));
  Listener listener = TRY(Listener::open(launch.plan.http));
  return std::make_unique<AsioServer>(std::move(launch), std::move(rules), std::move(listener));
}

}  // namespace relight::http
