#include "edge/http/server.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>
#include <future>
#include <thread>
#include <unordered_set>

#include "common/base/logging/log.h"
#include "edge/http/listener.h"
#include "edge/http/session.h"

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

class AsioServer final : public Server {
 public:
  AsioServer(options::Settings settings, Listener listener, std::unique_ptr<Transport> transport)
      : settings_(std::move(settings)),
        listener_(std::move(listener)),
        transport_(std::move(transport)),
        descriptors_(divide_descriptors(kSurplusConnections)),
        site_{.settings = settings_,
              .gate = Gate(settings_.http),
              .pacer = Pacer(io_.get_executor())},
        arrivals_(io_, listener_.fd()) {
    if (descriptors_.surplus_from < settings_.http.max_connections) {
      log::warning("The limit on open files (ulimit -n) allows fewer than {} connections.",
                   descriptors_.surplus_from);
    }
    asio::co_spawn(io_, accept_connections(), asio::detached);
    thread_ = std::thread([this] { io_.run(); });
  }

  ~AsioServer() override { stop(); }

  std::string url() const override { return listener_.url(); }

  Result<void> run(engine::Engine& engine) override {
    const api::Service service(engine, settings_);
    signals_.add(SIGTERM);
    signals_.add(SIGINT);
    asio::post(io_, [&] {
      site_.service = &service;
      await_signal(engine);
    });

    const auto promise = std::make_shared<std::promise<Result<void>>>();
    std::future<Result<void>> outcome = promise->get_future();
    engine.on_stopped([promise](const Result<void>& result) { promise->set_value(result); });
    while (outcome.wait_for(0s) != std::future_status::ready) {
      const Result<bool> ready = engine.wait_until_ready(100ms);
      if (ready && *ready) log::info("Serving {} on {}", engine.model().names.front(), url());
      if (!ready || *ready) break;
    }
    Result<void> result = outcome.get();
    stop();
    return result;
  }

 private:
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
    const bool surplus = std::ssize(connections_) - surplus_ >= settings_.http.max_connections ||
                         peer.socket.get() >= descriptors_.surplus_from;
    if (peer.socket.get() >= descriptors_.end || (surplus && surplus_ >= kSurplusConnections))
      return;
    const auto connection = std::make_shared<Connection>(
        io_.get_executor(),
        transport_->wrap(io_.get_executor(), listener_.family(), std::move(peer.socket)),
        settings_.http.client_timeout);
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

  void await_signal(engine::Engine& engine) {
    signals_.async_wait([this, &engine](const error_code& cancelled, int number) {
      if (cancelled || site_.stopped) return;
      if (site_.draining && number == SIGINT) {  // A second Ctrl-C means now.
        signals_.clear();
        std::raise(SIGINT);
      }
      site_.draining = true;
      engine.drain();
      await_signal(engine);
    });
  }

  // The I/O thread ends when it has nothing left to wait for.
  void stop() {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] {
      site_.draining = site_.stopped = true;
      signals_.cancel();
      arrivals_.release();  // The listener owns the descriptor.
      if (connections_.empty()) return;
      for (const auto& connection : connections_) connection->wake();
      last_call_.expires_after(kTimeToWriteLastReplies);
      last_call_.async_wait([this](const error_code& /*cancelled*/) {
        for (const auto& connection : connections_) connection->close();
      });
    });
    thread_.join();
  }

  const options::Settings settings_;
  Listener listener_;
  std::unique_ptr<Transport> transport_;
  ConnectionDescriptors descriptors_;
  asio::io_context io_{1};
  Site site_;
  asio::posix::stream_descriptor arrivals_;
  asio::signal_set signals_{io_};
  asio::steady_timer last_call_{io_};
  std::unordered_set<std::shared_ptr<Connection>> connections_;
  int surplus_ = 0;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(const options::Settings& settings) {
  TRY(Gate::check(settings.http));
  TRY(api::Service::check(settings));
  std::unique_ptr<Transport> transport = TRY(Transport::create(settings.http));
  Listener listener = TRY(Listener::open(settings.http));
  return std::make_unique<AsioServer>(settings, std::move(listener), std::move(transport));
}

}  // namespace relight::http
