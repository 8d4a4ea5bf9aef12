#include "edge/fronts/estate_holder.h"

#include <deque>
#include <utility>
#include <variant>

namespace relight::edge {

void EstateHolder::answer_requests(ipc::Channel& front) {
  const auto request = front.receive<calls::EstateRequest>();
  if (!request || !*request) return;
  Result<UniqueFd> found = carry_out(**request, front);
  front.send(calls::EstateAnswer{found ? "" : found.error().message, has_keeper()},
             found && *found ? ipc::descriptors(*std::move(found)) : ipc::descriptors());
}

Result<UniqueFd> EstateHolder::carry_out(const calls::EstateRequest& request, ipc::Channel& front) {
  if (const auto* find = std::get_if<calls::Find>(&request)) {
    if (const int kept = TRY(vault_of(find->name).find(find->name)); kept >= 0)
      return ipc::duplicate(kept);
  } else if (const auto* keep = std::get_if<calls::Keep>(&request)) {
    UniqueFd fd = front.take_descriptor();
    if (!fd)
      return make_error(ErrorKind::kSystem, "The edge has too many open files. Raise `ulimit -n`.");
    TRY(vault_of(keep->name).keep(keep->name, std::move(fd)));
  } else if (const auto* discard = std::get_if<calls::Discard>(&request)) {
    TRY(vault_of(discard->prefix).discard(discard->prefix, {}));
  } else if (const auto* order = std::get_if<calls::StartKeeper>(&request)) {
    TRY(start_keeper(*order, front));
  } else if (keeper_ && keeper_->kill_and_reap()) {
    end_keeper();
  }
  return UniqueFd();
}

Result<void> EstateHolder::start_keeper(const calls::StartKeeper& order, ipc::Channel& front) {
  end_keeper();
  std::deque<UniqueFd> given;
  const auto next = [&] { return given.emplace_back(front.take_descriptor()).get(); };
  ipc::Command command{.program = order.program,
                       .arguments = order.arguments,
                       .variables = order.variables,
                       .socket = next(),
                       .image = next()};
  for (const uint8_t is_there : order.bequests)
    command.bequests.push_back(is_there != 0 ? next() : -1);
  for (int library = next(); library >= 0; library = next()) command.libraries.push_back(library);
  keeper_.emplace(TRY(graveyard_.start(command)));
  return {};
}

void EstateHolder::end_keeper() {
  if (keeper_) graveyard_.bury(*std::move(keeper_));
  keeper_.reset();
}

Vault& EstateHolder::vault_of(const std::string& name) {
  if (name.starts_with("server/")) return servers_;
  return name.starts_with("model/") ? models_ : own_;
}

}  // namespace relight::edge
