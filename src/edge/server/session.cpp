#include "edge/server/session.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "edge/http/response.h"
#include "edge/server/access_log.h"
#include "edge/server/overview.h"
#include "edge/server/questions.h"
#include "edge/server/status.h"

// No operand of co_await here holds a lambda or a braced temporary: GCC 12 destroys those twice.

namespace relight::http {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Refusal = std::optional<api::Response>;

constexpr size_t kSmallBodyBytes = 32 << 10;
constexpr int64_t kBudgetPerUploadByte = 2;
constexpr Duration kSurplusPatience = 2s;
constexpr Duration kRecoveryCommentInterval = 1s;

// No front is there to end the stream in its dialect. Each dialect's clients raise on this.
std::string error_event(const edge::Ticket& ticket) {
  const std::string& error = ticket.whole->body;
  if (ticket.stream_type != api::kEventStreamType) return error + '\n';
  if (ticket.errors == api::ErrorStyle::kAnthropic)
    return fmt::format("event: error\ndata: {}\n\n", error);
  return fmt::format("data: {}\n\ndata: [DONE]\n\n", error);
}

// One request and its response.
class Exchange {
 public:
  Exchange(Site& site, const Client& client)
      : site_(site),
        rules_(site.rules),
        client_(client),
        connection_(*client.connection),
        parser_(settings().max_request_bytes),
        request_(parser_.request()),
        deadline_(Clock::now() + (client.surplus ? kSurplusPatience : settings().client_timeout)) {}
  Exchange(const Exchange&) = delete;
  ~Exchange() {
    if (ticket_) let_go(*ticket_);
  }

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
  const options::HttpSettings& settings() const { return rules_->plan.http; }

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
    if (lower_case(request_.header("expect")) == "100-continue") {
      co_await connection_.write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    upload_.emplace(site_.uploads, Clock::now(), [this] {
      discard_body();
      dropped_ = true;
      connection_.wake();
    });
    co_return co_await read_until(&RequestParser::is_done);
  }

  Refusal admit() {
    rules_ = site_.rules;
    auto verdict = rules_->gate.admit(request_);
    if (auto* response = std::get_if<api::Response>(&verdict)) return std::move(*response);
    match_ = std::get<RouteMatch>(std::move(verdict));
    if (client_.surplus && !match_.route->is_unguarded) {
      return refuse(503, "The server has too many connections (--max-connections). Try again.");
    }
    account_ = rules_->budget->open(rules_->gate.key_of(request_));
    body_charge_ = engine::Charge(account_);
    return std::nullopt;
  }

  api::Response refuse(int status, std::string_view message) const {
    const calls::Route* route = match_.route;
    return api::error_response(status, message,
                               route != nullptr ? route->errors() : api::ErrorStyle::kOpenAi);
  }

  Refusal charge_for_body() {
    if (!upload_) return std::nullopt;
    const int64_t limit = rules_->budget->usage().limit / kBudgetPerUploadByte;
    upload_->resize(std::ssize(request_.body), limit, Clock::now());
    if (dropped_) {
      return refuse(503,
                    "The server is receiving too many large requests (--request-memory-bytes), and "
                    "this one was among the slowest. Try again.");
    }
    const Result<void> charged =
        body_charge_.add(std::ssize(request_.body) - body_charge_.bytes(), "its body");
    if (charged) return std::nullopt;
    ++site_.memory_refusals;
    return api::error_response(charged.error(), match_.route->errors());
  }

  void discard_body() {
    std::string().swap(request_.body);
    body_charge_ = {};
  }

  calls::Call make_call() {
    const engine::Tenant& tenant = account_->tenant();
    calls::Call call = new_call(match_.route->method, match_.route->path);
    call.parameter = match_.parameter;
    call.query = request_.query;
    call.body = std::move(request_.body);
    call.tenant = tenant.id() == engine::Tenant::kLocal ? 0 : tenant.identity();
    for (const auto& header : request_.headers) {
      if (header.first != "authorization" && header.first != "x-api-key")
        call.headers.push_back(header);
    }
    return call;
  }

  Task<> answer() {
    calls::Call call = make_call();
    if (concerns_whole_server(*match_.route)) {
      calls::Whole whole = co_await answer_for_server(site_, *match_.route, std::move(call));
      co_await send_whole(whole);
    } else if (match_.parameter.empty()) {
      edge::Lineage* lineage = site_.roster->model_for(call.body, call.query).current();
      submit(std::move(call), lineage);
      co_await await_start();
      co_await relay();
    } else {
      co_await seek(std::move(call));
      co_await relay();
    }
  }

  void submit(calls::Call call, edge::Lineage* lineage) {
    if (ticket_) let_go(*ticket_);
    ticket_ = std::make_shared<edge::Ticket>(std::move(call));
    ticket_->errors = match_.route->errors();
    ticket_->serves_while_starting = match_.route->serves_while_starting;
    ticket_->charge = std::exchange(body_charge_, engine::Charge(account_));
    ticket_->wake = [&pacer = site_.pacer, weak = connection_.weak_from_this()] {
      pacer.post([weak] {
        if (const auto connection = weak.lock()) connection->wake();
      });
    };
    hand_in(ticket_, lineage);
  }

  // A path that names something, such as a stored response, may be any front's to answer.
  Task<> seek(calls::Call call) {
    std::vector<const edge::Lineage*> asked;
    std::optional<calls::Whole> first_refusal;
    for (edge::Lineage* lineage = nullptr; (lineage = next_lineage(asked)) != nullptr;) {
      asked.push_back(lineage);
      submit(call, lineage);
      co_await await_start();
      if (!ticket_->whole || (ticket_->whole->status != 404 && ticket_->whole->status != 503))
        co_return;
      if (!first_refusal) first_refusal = ticket_->whole;
    }
    if (first_refusal) ticket_->whole = std::move(first_refusal);
    if (!ticket_) submit(std::move(call), nullptr);
  }

  edge::Lineage* next_lineage(const std::vector<const edge::Lineage*>& asked) const {
    for (const auto& model : site_.roster->known_models()) {
      for (edge::Lineage* lineage : model->lineages()) {
        if (std::ranges::count(asked, lineage) == 0) return lineage;
      }
    }
    return nullptr;
  }

  Task<> await_start() {
    while (!ticket_->whole && ticket_->stream_type.empty() && !connection_.hung_up()) {
      co_await connection_.wait(Time::max());
    }
  }

  // The front is told how much has been written, so a slow reader pauses its request.
  Task<> relay() {
    edge::Ticket& ticket = *ticket_;
    if (ticket.whole && ticket.stream_type.empty()) {
      co_await send_whole(*ticket.whole);
      co_return;
    }
    while (!connection_.hung_up()) {
      if (stream_framing_ && ticket.unwritten.empty() && !ticket.has_ended()) {
        co_await idle();
        continue;
      }
      const bool is_last = ticket.has_ended();
      std::string bytes = std::exchange(ticket.unwritten, {});
      if (ticket.whole) bytes += error_event(ticket);
      co_await stream(bytes, is_last);
      if (is_last) co_return;
      if (ticket.lineage != nullptr) ticket.lineage->on_written(ticket, std::ssize(bytes));
    }
    if (!stream_framing_) record(kClientHungUp);
    keep_alive_ = false;
  }

  // Waits for news. A silent event stream gets comments, so that proxies keep it open.
  Task<> idle() {
    if (ticket_->stream_type != api::kEventStreamType) {
      co_await connection_.wait(Time::max());
      co_return;
    }
    const Duration interval = settings().sse_keep_alive_interval;
    const Time due = interval > 0s ? last_write_ + interval : Time::max();
    const Time next_look = std::min<Time>(due, Clock::now() + kRecoveryCommentInterval);
    if (co_await connection_.wait(next_look)) co_return;
    if (ticket_->lineage == nullptr) co_return;
    const calls::Health health = ticket_->lineage->health();
    if (Clock::now() >= due || health.state != "serving" || health.degraded) {
      co_await stream(": keep-alive\n\n", false);
    }
  }

  Task<> stream(std::string_view bytes, bool last) {
    std::string out;
    if (!stream_framing_) {
      stream_framing_ = request_.is_http_1_0 ? Framing::kUntilClosed : Framing::kChunks;
      out = head({.content_type = ticket_->stream_type}, *stream_framing_);
    }
    append_framed(out, bytes, *stream_framing_, last);
    keep_alive_ &= co_await connection_.write(out);
    if (!out.empty()) last_write_ = Clock::now();
  }

  Task<> send_whole(calls::Whole& whole) {
    const api::Response response{whole.status, whole.content_type, std::move(whole.headers),
                                 std::move(whole.body)};
    co_await send(response);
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
    return format_head(response, rules_->gate.response_headers(request_), framing, keep_alive_);
  }

  // Each open status page asks once a second, with no key while it is locked.
  bool is_poll(int status) const {
    if (status == 200) return match_.route != nullptr && match_.route->path == "/status";
    return status == 401 && request_.path.ends_with("/status") &&
           request_.header("authorization").empty() && request_.header("x-api-key").empty();
  }

  // A call to a front is logged and counted when the front too has done with it.
  void record(int status) const {
    const calls::AccessLog& logs = rules_->plan.access_log;
    const bool is_logged = logs.is_on && !is_poll(status) &&
                           std::ranges::count(logs.excluded_paths, request_.path) == 0;
    const bool has_tenant = account_ && account_->tenant().id() != engine::Tenant::kLocal;
    Access access{.client = client_.address,
                  .method = request_.method,
                  .path = request_.path,
                  .tenant = has_tenant ? account_->tenant().name() : "",
                  .is_http_1_0 = request_.is_http_1_0,
                  .status = status};
    auto on_closed = [access = std::move(access), is_logged, as_json = logs.as_json,
                      chronicle = site_.chronicle](std::string_view receipt) {
      const json::object work = receipt.empty() ? json::object() : object_in(receipt);
      if (access.method == "POST") count_request(*chronicle, access.status, work);
      if (is_logged) log_access(access, work, as_json);
    };
    if (!ticket_) return on_closed({});
    ticket_->on_closed = std::move(on_closed);
  }

  Site& site_;
  std::shared_ptr<const Rules> rules_;
  const Client& client_;
  Connection& connection_;
  RequestParser parser_;
  Request& request_;
  Time deadline_;  // For the whole request to arrive.
  RouteMatch match_;
  std::shared_ptr<engine::Account> account_;
  engine::Charge body_charge_;
  std::shared_ptr<edge::Ticket> ticket_;  // Unless the edge answers by itself.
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
  Connection& connection = *client.connection;
  Duration patience = client.surplus ? kSurplusPatience : site.rules->plan.http.client_timeout;
  bool open = co_await connection.handshake();
  while (open) {
    if (!co_await await_request(site, connection, patience)) break;
    Exchange exchange(site, client);
    open = co_await exchange.run();
    patience = site.rules->plan.http.keep_alive_timeout;
  }
  co_await connection.shut_down();
}

}  // namespace relight::http
