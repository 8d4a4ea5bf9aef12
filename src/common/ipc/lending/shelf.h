#pragma once

// How workers get files without a path. The process that outlives a host's keepers, which is the
// front or a headless host's launcher, has a shelf of pinned folders. Keepers and workers are given
// its door, and a worker borrows a folder by its manifest: see borrowed_folder.h.

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "common/base/files/pinned_folder.h"
#include "common/ipc/channel.h"
#include "common/ipc/lending/shelf_messages.h"

namespace relight::ipc {

// It answers on threads of its own, and may be used from any.
class Shelf {
 public:
  static Result<std::shared_ptr<Shelf>> create();

  explicit Shelf(SocketPair door);
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;
  ~Shelf();

  int door() const { return door_.get(); }

  // Seals the folder, and lends it for as long as the caller owns it. One that a worker asks for
  // and that is not here, as on another host, is pinned then, and kept until `Retain` leaves it
  // out.
  Result<void> put(const std::shared_ptr<PinnedFolder>& folder);
  // What the shelves of other hosts must keep.
  Retain contents();

 private:
  struct Visit {
    Channel worker;
    std::future<void> served;
  };

  void attend_door();
  Result<void> serve(Channel& worker);
  Result<void> prepare(PinnedFolder& folder, const Borrow& request, Channel& worker);
  std::shared_ptr<PinnedFolder> find(const FolderManifest& manifest);
  void retain(const Retain& order);

  UniqueFd door_;
  Channel inside_;
  ReadingProgress progress_{};

  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<PinnedFolder>> folders_;
  std::map<uint64_t, std::shared_ptr<PinnedFolder>> followed_;
  uint64_t latest_id_ = 0;

  std::thread attendant_;
};

Result<Channel> visit_shelf(int door);

}  // namespace relight::ipc
