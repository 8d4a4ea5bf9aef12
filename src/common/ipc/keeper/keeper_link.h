#pragma once

#include <string>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/memory/host_memory.h"
#include "common/base/memory/vault.h"
#include "common/ipc/channel.h"
#include "common/ipc/keeper/keeper_messages.h"

namespace relight::ipc {

// A worker's side of its keeper. It must last as long as the process.
class KeeperLink final : public Vault {
 public:
  struct Duty {
    Channel front;
    UniqueFd exchange_memory;  // Shared by the group's workers on this host, and empty at first.
    std::string model_folder;  // Empty if it is where the front says.
  };

  // Fails if no keeper started this process.
  static Result<KeeperLink> open();

  const Welcome& welcome() const { return welcome_; }
  WorkerPage& page() const { return *reinterpret_cast<WorkerPage*>(page_.bytes().data()); }

  // Returns after that long, or once `await_duty` would not wait.
  void rest(Duration longest) const { keeper_.wait(longest); }
  // A standby waits here.
  Result<Duty> await_duty();
  bool is_open() const { return keeper_.is_open(); }

  // From this host's shelf: see `borrow_folder`.
  Result<Folder> borrow(const FolderManifest& manifest, Certainty certainty);

  Result<int> find(const std::string& name) override;
  Result<void> keep(const std::string& name, UniqueFd fd) override;
  Result<void> discard(const std::string& prefix, const std::vector<std::string>& spared) override;

 private:
  KeeperLink() = default;

  Channel keeper_;
  UniqueFd shelf_door_;
  Welcome welcome_;
  Mapping page_;
  LocalVault copies_;
};

}  // namespace relight::ipc
