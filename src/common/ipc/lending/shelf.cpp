#include "common/ipc/lending/shelf.h"

#include <sys/socket.h>

#include <algorithm>
#include <list>

#include "common/protocol/codec.h"

namespace relight::protocol {

template <>
inline constexpr ipc::Certainty kLastOf<ipc::Certainty> = ipc::Certainty::kByBytes;

}  // namespace relight::protocol

RELIGHT_DEFINE_CODEC(relight::ipc::ToShelf);
RELIGHT_DEFINE_CODEC(relight::ipc::FromShelf);

namespace relight::ipc {
namespace {

// The empty message that brings the socket of a visit.
struct Knock {};

constexpr Duration kStillReadingPeriod = std::chrono::milliseconds(50);

void lend_descriptor(Channel& worker, Result<UniqueFd> fd) {
  if (!fd) return worker.send(FromShelf{fd.error()});
  worker.send(FromShelf{Lent{}}, *fd ? descriptors(*std::move(fd)) : descriptors());
}

}  // namespace

Result<std::shared_ptr<Shelf>> Shelf::create() {
  return std::make_shared<Shelf>(TRY(make_socket_pair()));
}

Shelf::Shelf(SocketPair door)
    : door_(std::move(door.far)),
      inside_(std::move(door.near)),
      attendant_([this] { attend_door(); }) {}

Shelf::~Shelf() {
  progress_.abandoned = true;
  ::shutdown(door_.get(), SHUT_RDWR);
  attendant_.join();
}

Result<void> Shelf::put(const std::shared_ptr<PinnedFolder>& folder) {
  TRY(folder->seal());
  const std::scoped_lock lock(mutex_);
  std::erase_if(folders_, [](const auto& entry) { return entry.second.expired(); });
  folders_[folder->manifest().id] = folder;
  latest_id_ = std::max(latest_id_, folder->manifest().id);
  return {};
}

Retain Shelf::contents() {
  const std::scoped_lock lock(mutex_);
  Retain kept{.latest_id = latest_id_};
  for (const auto& [id, folder] : folders_) {
    if (!folder.expired()) kept.ids.push_back(id);
  }
  return kept;
}

// Each visit has a thread, so that a frozen worker or a slow disk holds up nobody else.
void Shelf::attend_door() {
  std::list<Visit> visits;
  while (inside_.await<Knock>()) {
    visits.remove_if([](const Visit& visit) {
      return visit.served.wait_for(Duration::zero()) == std::future_status::ready;
    });
    UniqueFd socket = inside_.take_descriptor();
    if (!socket) continue;  // This process had no room for it, and the worker sees it close.
    Visit& visit = visits.emplace_back(Visit{.worker = Channel(std::move(socket))});
    visit.served = std::async(std::launch::async,
                              [this, &worker = visit.worker] { std::ignore = serve(worker); });
  }
  for (const Visit& visit : visits) ::shutdown(visit.worker.fd(), SHUT_RDWR);
}

Result<void> Shelf::serve(Channel& worker) {
  const ToShelf opening = TRY(worker.await<ToShelf>());
  if (const auto* order = std::get_if<Retain>(&opening)) {
    retain(*order);
  } else if (const auto* request = std::get_if<Borrow>(&opening)) {
    const std::shared_ptr<PinnedFolder> folder = find(request->manifest);
    if (!folder) {
      lend_descriptor(worker, make_error(ErrorKind::kNotFound, "It has been unloaded."));
      return {};
    }
    const Result<void> prepared = prepare(*folder, *request, worker);
    lend_descriptor(worker, prepared ? folder->lend_copies() : prepared.error());
    // One at a time, since descriptors in flight count against the limit of open files.
    for (const FolderManifest::Held& held : request->manifest.held) {
      TRY(worker.await<ToShelf>());
      lend_descriptor(worker, folder->lend(held.name));
    }
  }
  return {};
}

Result<void> Shelf::prepare(PinnedFolder& folder, const Borrow& request, Channel& worker) {
  const Time read_since = request.certainty == Certainty::kByBytes ? Time::clock::now() : Time();
  std::future<Result<void>> outcome = std::async(std::launch::async, [&]() -> Result<void> {
    TRY(folder.follow(request.manifest, progress_));
    if (request.certainty == Certainty::kNone) return {};
    return folder.verify(read_since, progress_);
  });
  for (uint64_t bytes = progress_.bytes;
       outcome.wait_for(kStillReadingPeriod) != std::future_status::ready;) {
    if (progress_.bytes == bytes) continue;
    bytes = progress_.bytes;
    worker.send(FromShelf{StillReading{}});
  }
  return outcome.get();
}

std::shared_ptr<PinnedFolder> Shelf::find(const FolderManifest& manifest) {
  const std::scoped_lock lock(mutex_);
  if (manifest.id <= latest_id_) return folders_[manifest.id].lock();
  std::shared_ptr<PinnedFolder>& followed = followed_[manifest.id];
  if (!followed) followed = std::make_shared<PinnedFolder>(manifest.path);
  return followed;
}

void Shelf::retain(const Retain& order) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(followed_, [&](const auto& entry) {
    return entry.first <= order.latest_id && !std::ranges::binary_search(order.ids, entry.first);
  });
}

Result<Channel> visit_shelf(int door) {
  SocketPair sockets = TRY(make_socket_pair());
  TRY(Channel::send_empty(door, std::move(sockets.far)));
  return Channel(std::move(sockets.near));
}

}  // namespace relight::ipc
