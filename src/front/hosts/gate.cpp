#include "front/hosts/gate.h"

#include "common/base/logging/log.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxCallers = 256;
constexpr Duration kHandshakeTimeout = 10s;

}  // namespace

Result<Gate> Gate::open(Config config, const Poller& poller) {
  UniqueFd listener = TRY(listen_on(config.endpoint));
  config.endpoint = TRY(local_endpoint(listener.get()));
  return Gate(std::move(config), std::move(listener), poller);
}

Gate::Gate(Config config, UniqueFd listener, const Poller& poller)
    : config_(std::move(config)),
      poller_(&poller),
      listener_(std::move(listener)),
      watch_(poller, listener_.get()) {}

void Gate::service(Time now, Owner& owner) {
  callers_.remove_if([&](Caller& caller) { return hear(caller, owner) || now > caller.deadline; });

  // One at a time, so that a flood of callers cannot hold up the steps.
  UniqueFd socket = accept_connection(listener_.get());
  if (!socket) return;
  if (callers_.size() == kMaxCallers) callers_.pop_front();
  Caller& caller = callers_.emplace_back(Caller{.channel = Channel(std::move(socket)),
                                                .challenge = {random_token()},
                                                .deadline = now + kHandshakeTimeout});
  caller.channel.limit_messages(kMaxHandshakeBytes);
  caller.channel.watch(*poller_);
  caller.channel.send(ToCaller{caller.challenge});
}

// Returns whether the gate is done with the caller.
bool Gate::hear(Caller& caller, Owner& owner) {
  const Result<std::optional<FromCaller>> message = caller.channel.receive<FromCaller>();
  if (!message || !*message) return !caller.channel.is_open();

  caller.channel.limit_messages(Channel::kMaxMessageBytes);
  if (const auto* claim = std::get_if<TicketClaim>(&**message)) {
    owner.on_worker(claim->ticket, std::move(caller.channel));
    return true;
  }
  const auto& request = std::get<JoinRequest>(**message);
  if (const Result<void> verdict = judge(caller, request, owner); !verdict) {
    const bool is_final = verdict.error().kind == ErrorKind::kConfiguration;
    if (const Result<Endpoint> peer = peer_endpoint(caller.channel.fd()); peer && is_final) {
      log::warning("Turned away a host at {}. {}", peer->address, verdict.error().message);
    }
    caller.channel.send(ToCaller{Rejection{verdict.error().message, is_final}});
    return true;
  }
  caller.channel.send(
      ToCaller{Admission{.proof = prove(config_.secret, Prover::kFront, caller.challenge, request),
                         .timeout_ms = config_.host_timeout / 1ms,
                         .tenure = owner.tenure_of(request.node_rank)}});
  owner.on_host(request.node_rank, std::move(caller.channel));
  return true;
}

Result<void> Gate::judge(const Caller& caller, const JoinRequest& request,
                         const Owner& owner) const {
  if (!secrets_match(request.proof,
                     prove(config_.secret, Prover::kHost, caller.challenge, request))) {
    return configuration_error("The hosts have different secrets. Give them all the same one.");
  }
  if (request.build != config_.build) {
    return configuration_error(
        "Node {} runs Relight {}, and the front runs {}. Install one build on every host.",
        request.node_rank, request.build, config_.build);
  }
  return owner.check_vacancy(request.node_rank);
}

}  // namespace relight::ipc
