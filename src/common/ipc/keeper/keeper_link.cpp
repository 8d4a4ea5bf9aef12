#include "common/ipc/keeper/keeper_link.h"

#include "common/ipc/handshake.h"
#include "common/ipc/last_words.h"
#include "common/ipc/lending/borrowed_folder.h"
#include "common/ipc/network.h"
#include "common/ipc/process.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDialPatience = 10s;

Result<Channel> dial_front(const Invitation& invitation) {
  Channel front(TRY(connect_to({invitation.address, invitation.port}, kDialPatience)));
  TRY(front.await<ToCaller>(kDialPatience));
  front.send(FromCaller{TicketClaim{invitation.ticket}});
  return front;
}

}  // namespace

Result<KeeperLink> KeeperLink::open() {
  KeeperLink link;
  link.keeper_ = Channel(TRY(join_parent()));
  link.welcome_ = std::get<Welcome>(TRY(link.keeper_.await<KeeperToWorker>()));
  link.page_ = TRY(Mapping::of(link.keeper_.take_descriptor().get(), Access::kReadWrite));
  prepare_for_death(link.page());
  return link;
}

Result<KeeperLink::Duty> KeeperLink::await_duty() {
  const auto assignment = std::get<Assignment>(TRY(keeper_.await<KeeperToWorker>()));
  Duty duty{.exchange_memory = keeper_.take_descriptor(), .model_folder = assignment.model_folder};
  shelf_door_ = keeper_.take_descriptor();
  if (assignment.invitation.ticket.empty()) {
    duty.front = Channel(keeper_.take_descriptor());
  } else {
    duty.front = TRY(dial_front(assignment.invitation));
  }
  return duty;
}

Result<Folder> KeeperLink::borrow(const FolderManifest& manifest, Certainty certainty) {
  return borrow_folder(shelf_door_.get(), manifest, certainty, page().progress);
}

Result<int> KeeperLink::find(const std::string& name) {
  if (const int copy = TRY(copies_.find(name)); copy >= 0) return copy;
  keeper_.send(VaultRequest{name});
  TRY(keeper_.await<KeeperToWorker>());
  TRY(copies_.keep(name, keeper_.take_descriptor()));
  return copies_.find(name);
}

Result<void> KeeperLink::keep(const std::string& name, UniqueFd fd) {
  keeper_.send(VaultRequest{name}, descriptors(std::move(fd)));
  TRY(keeper_.await<KeeperToWorker>());
  return copies_.keep(name, UniqueFd());
}

Result<void> KeeperLink::discard(const std::string& prefix,
                                 const std::vector<std::string>& spared) {
  keeper_.send(VaultRequest{.name = prefix, .discards = true, .spared = spared});
  TRY(keeper_.await<KeeperToWorker>());
  return copies_.discard(prefix, spared);
}

}  // namespace relight::ipc
