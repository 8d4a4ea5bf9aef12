#include "edge/http/session.h"

#include <algorithm>
#include <exception>
#include <optional>

#include "common/base/function_ref.h"
#include "edge/http/access_log.h"
#include "edge/http/response.h"

// No operand of co_await here holds a lambda or a braced temporary: GCC 12 destroys those twice.

namespace relight::http {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Refusal = std::optional<api::Response>;

// Work up to these sizes takes well under a millisecond, and less than handing it to a helper.
constexpr int64_t kSmallBodyBytes = 32 << 10;
constexpr int64_t kBytesPerValue = 64;

constexpr int64_t kBudgetPerUploadByte = 2;
constexpr Duration kSurplusPatience = 2s;
constexpr Duration kRecoveryCommentInterval = 1s;

// One request and its response.
class Exchange {
 public:
  Exchange(Site& site, const Client& client)
      : site_(site),
        settings_(site.settings.http),
        client_(client),
        connection_(*client.connection),
        parser_(settings_.max_request_bytes),
        request_(parser_.request()),
        deadline_(Clock::now() + (client.surplus ? kSurplusPatience : settings_.client_timeout)) {}
  Exchange(const Exchange&) = delete;

  // Whether the connection may carry another.
  Task<bool> run() {
    Refusal refusal = co_await read_until(&RequestParser::has_head);
    if (!refusal) refusal = admit();
    if (!refusal && !parser_.is_done()) refusal = co_await read_body();
    upload_.reset();
    if (refusal) {
      discard_body();
      co_await send(*refusal);
    } else {
      co_await answer();
    }
    if (!parser_.is_done()) co_await connection_.linger();
    co_return keep_alive_;
  }

 private:
  Task<Refusal> read_until(bool (RequestParser::*reached)() const) {
    while (true) {
      if (Refusal refusal = parser_.feed(connection_.input())) co_return refusal;
      if (Refusal refusal = charge_for_body()) co_return refusal;
      if ((parser_.*reached)()) co_return std::nullopt;
      if (connection_.hung_up()) co_return refuse(400, "The request was cut short.");
      if (Clock::now() >= deadline_) {
        co_return refuse(408, "The request did not arrive in time (--client-timeout).");
      }
      co_await connection_.wait(deadline_);
    }
  }

  Task<Refusal> read_body() {
    if (to_lower(request_.header("expect")) == "100-continue") {
      co_await connection_.write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    body_charge_ = engine::Charge(account_);
    upload_.emplace(site_.uploads, Clock::now(), [this] {
      discard_body();
      dropped_ = true;
      connection_.wake();
    });
    co_return co_await read_until(&RequestParser::is_done);
  }

  Refusal admit() {
    auto verdict = site_.gate.admit(request_);
    if (auto* response = std::get_if<api::Response>(&verdict)) return std::move(*response);
    match_ = std::get<api::RouteMatch>(std::move(verdict));
    if (site_.service == nullptr) return refuse(503, "The server is starting.");
    if (client_.surplus && !match_.route->has(api::kUnguarded)) {
      return refuse(503, "The server has too many connections (--max-connections). Try again.");
    }
    account_ = site_.service->engine().budget().open(site_.gate.key_of(request_));
    return std::nullopt;
  }

  api::Response refuse(int status, std::string_view message) const {
    const api::Route* route = match_.route;
    return api::error_response(status, message,
                               route != nullptr ? route->errors() : api::ErrorStyle::kOpenAi);
  }

  Refusal charge_for_body() {
    if (!upload_) return std::nullopt;
    const int64_t limit = site_.service->engine().budget().usage().limit / kBudgetPerUploadByte;
    upload_->resize(std::ssize(request_.body), limit, Clock::now());
    if (dropped_) {
      return refuse(503,
                    "The server is receiving too many large requests (--request-memory-bytes), and "
                    "this one was among the slowest. Try again.");
    }
    const Result<void> charged =
        body_charge_.add(std::ssize(request_.body) - body_charge_.bytes(), "its body");
    if (charged) return std::nullopt;
    return api::error_response(charged.error(), match_.route->errors());
  }

  void discard_body() {
    std::string().swap(request_.body);
    body_charge_ = {};
  }

  // `size` is in bytes to read or write. Small work is done here.
  Task<> perform(int64_t size, FunctionRef<void()> work) {
    if (size <= kSmallBodyBytes) {
      work();
      co_return;
    }
    bool done = false;
    std::exception_ptr failure;
    const auto report = [&] {
      done = true;
      connection_.wake();
    };
    const auto task = [&, &pacer = site_.pacer] {
      try {
        work();
      } catch (...) {
        failure = std::current_exception();
      }
      pacer.post(report);
    };
    const engine::Tenant& tenant = account_->tenant();
    site_.helpers.post(task, {.tenant = tenant.id(), .weight = tenant.weight(), .size = size});
    while (!done) co_await connection_.wait(Time::max());
    if (failure) std::rethrow_exception(failure);
  }

  Task<> answer() {
    const api::Route& route = *match_.route;
    const int64_t size =
        std::ssize(request_.body) + (route.has(api::kSlow) ? kSmallBodyBytes + 1 : 0);
    std::optional<api::Answer> answer;
    const auto start = [&, service = site_.service] {
      answer = service->answer(route, {.body = std::move(request_.body),
                                       .parameter = match_.parameter,
                                       .query = request_.query,
                                       .key = static_cast<api::KeyNumber>(account_->tenant().id()),
                                       .account = account_,
                                       .request_id = std::string(request_.header("x-request-id")),
                                       .priority = std::string(request_.header("x-vllm-priority")),
                                       .traceparent = std::string(request_.header("traceparent"))});
    };
    co_await perform(size, start);
    if (auto* generation = std::get_if<api::Generation>(&*answer)) {
      co_await follow(*generation);
    } else {
      co_await send(std::get<api::Response>(*answer));
    }
  }

  // Nothing is taken from the engine while a write is pending, so a slow reader pauses its request.
  Task<> follow(api::Generation& generation) {
    const auto updated = watch(generation);
    std::variant<api::Piece, api::Response> output;
    const auto render = [&] { output = generation.render(); };
    while (!connection_.hung_up()) {
      if (!std::exchange(*updated, false)) {
        co_await idle(generation);
        continue;
      }
      co_await perform(generation.collect() * kBytesPerValue, render);
      if (const auto* response = std::get_if<api::Response>(&output)) {
        co_await send(*response);
        co_return;
      }
      const api::Piece piece = std::get<api::Piece>(std::move(output));
      if (generation.stream_is_open()) co_await stream(generation, piece.bytes, piece.last);
      if (piece.last) co_return;
    }
    if (!stream_framing_) record(kClientHungUp);
    keep_alive_ = false;
  }

  // A flag that is raised, on the I/O thread, whenever the generation has news.
  std::shared_ptr<bool> watch(api::Generation& generation) {
    auto updated = std::make_shared<bool>(false);
    generation.on_update([&pacer = site_.pacer, updated, weak = connection_.weak_from_this()] {
      pacer.post([updated, weak] {
        *updated = true;
        if (const auto connection = weak.lock()) connection->wake();
      });
    });
    return updated;
  }

  // Waits for news. A silent event stream gets comments, so that proxies keep it open.
  Task<> idle(const api::Generation& generation) {
    if (!stream_framing_ || generation.stream_type() != api::kEventStreamType) {
      co_await connection_.wait(Time::max());
      co_return;
    }
    const Duration interval = settings_.sse_keep_alive_interval;
    const Time due = interval > 0s ? last_write_ + interval : Time::max();
    const Time next_look = std::min<Time>(due, Clock::now() + kRecoveryCommentInterval);
    if (co_await connection_.wait(next_look)) co_return;
    const engine::Health health = site_.service->engine().health();
    if (Clock::now() >= due || health.state != engine::State::kServing || health.degraded) {
      co_await stream(generation, ": keep-alive\n\n", false);
    }
  }

  Task<> stream(const api::Generation& generation, std::string_view bytes, bool last) {
    std::string out;
    if (!stream_framing_) {
      stream_framing_ = request_.is_http_1_0 ? Framing::kUntilClosed : Framing::kChunks;
      out = head({.content_type = generation.stream_type()}, *stream_framing_);
    }
    append_framed(out, bytes, *stream_framing_, last);
    keep_alive_ &= co_await connection_.write(out);
    if (!out.empty()) last_write_ = Clock::now();
  }

  Task<> send(const api::Response& response) {
    std::string start = head(response, Framing::kLength);
    std::string_view body = request_.method == "HEAD" ? std::string_view() : response.body;
    start += body.substr(0, kSmallBodyBytes);  // Most responses then take one system call.
    body.remove_prefix(std::min<size_t>(body.size(), kSmallBodyBytes));
    keep_alive_ &= co_await connection_.write(start);
    keep_alive_ &= co_await connection_.write(body);
  }

  std::string head(const api::Response& response, Framing framing) {
    record(response.status);
    keep_alive_ = request_.keep_alive && parser_.is_done() && !client_.surplus && !site_.draining;
    return format_head(response, site_.gate.response_headers(request_), framing, keep_alive_);
  }

  // A request for the model's work is logged when the engine too has done with it.
  void record(int status) const {
    const options::LogSettings& logs = site_.settings.logs;
    if (!logs.access_log || std::ranges::count(logs.access_log_excluded_paths, request_.path) > 0) {
      return;
    }
    Access access{.client = client_.address,
                  .method = request_.method,
                  .path = request_.path,
                  .is_http_1_0 = request_.is_http_1_0,
                  .status = status};
    if (!account_ || account_->receipt.id.empty()) {
      return log_access(access, account_.get(), logs.access_log_as_json);
    }
    account_->on_closed = [access = std::move(access),
                           as_json = logs.access_log_as_json](const engine::Account& account) {
      log_access(access, &account, as_json);
    };
  }

  Site& site_;
  const options::HttpSettings& settings_;
  const Client& client_;
  Connection& connection_;
  RequestParser parser_;
  Request& request_;
  Time deadline_;  // For the whole request to arrive.
  api::RouteMatch match_;
  std::shared_ptr<engine::Account> account_;
  engine::Charge body_charge_;  // It stands to the end, for what a writer keeps of the body.
  std::optional<Uploads::Upload> upload_;
  bool dropped_ = false;
  std::optional<Framing> stream_framing_;  // Once a stream's head is sent.
  Time last_write_;
  bool keep_alive_ = false;
};

Task<bool> await_request(const Site& site, Connection& connection, Duration patience) {
  const Time deadline = Clock::now() + patience;
  while (connection.input().empty() && !connection.hung_up() && !site.stopped &&
         Clock::now() < deadline) {
    co_await connection.wait(deadline);
  }
  co_return !connection.input().empty();
}

}  // namespace

Task<> run_session(Site& site, Client client) {
  const options::HttpSettings& settings = site.settings.http;
  Connection& connection = *client.connection;
  Duration patience = client.surplus ? kSurplusPatience : settings.client_timeout;
  bool open = co_await connection.handshake();
  while (open) {
    if (!co_await await_request(site, connection, patience)) break;
    Exchange exchange(site, client);
    open = co_await exchange.run();
    patience = settings.keep_alive_timeout;
  }
  co_await connection.shut_down();
}

}  // namespace relight::http
