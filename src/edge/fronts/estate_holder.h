#pragma once

#include <optional>
#include <string>

#include "common/base/memory/vault.h"
#include "common/calls/messages.h"
#include "common/ipc/channel.h"
#include "common/ipc/process.h"
#include "edge/fronts/front_process.h"

namespace relight::edge {

// The edge's side of an ipc::Estate. It does not know what it holds. Destroying it ends the keeper.
class EstateHolder {
 public:
  // These two take the names that begin with "server/" and "model/".
  EstateHolder(Vault& servers, Vault& models, Graveyard& graveyard)
      : servers_(servers), models_(models), graveyard_(graveyard) {}
  EstateHolder(const EstateHolder&) = delete;
  EstateHolder& operator=(const EstateHolder&) = delete;
  ~EstateHolder() { end_keeper(); }

  void answer_requests(ipc::Channel& front);
  bool has_keeper() const { return keeper_.has_value(); }
  void end_keeper();

 private:
  Result<UniqueFd> carry_out(const calls::EstateRequest& request, ipc::Channel& front);
  Result<void> start_keeper(const calls::StartKeeper& order, ipc::Channel& front);
  Vault& vault_of(const std::string& name);

  Vault& servers_;
  Vault& models_;
  Graveyard& graveyard_;
  LocalVault own_;
  std::optional<ipc::ProcessTree> keeper_;
};

}  // namespace relight::edge
