#include "front/program/lent_estate.h"

#include <utility>

#include "common/ipc/process.h"

namespace relight::front {

// Unlike a child of this process, it is not ended by being dropped.
class LentEstate::EdgesKeeper final : public Keeper {
 public:
  explicit EdgesKeeper(LentEstate& estate) : estate_(estate) {}

  bool kill_and_reap() override {
    const Result<Answer> answer = estate_.ask(calls::ReapKeeper{});
    return answer && !answer->has_keeper;
  }

 private:
  LentEstate& estate_;
};

LentEstate::LentEstate(UniqueFd socket, const calls::Serve& order, Dispatcher& dispatcher)
    : terms_{order.earlier_fronts, order.promised_bytes, order.device_share},
      dispatcher_(dispatcher),
      edge_(std::move(socket)) {}

Result<LentEstate::Answer> LentEstate::ask(const calls::EstateRequest& request,
                                           const std::vector<int>& fds) {
  std::vector<UniqueFd> copies;
  copies.reserve(fds.size());
  for (const int fd : fds) copies.push_back(TRY(ipc::duplicate(fd)));
  const std::scoped_lock lock(mutex_);
  edge_.send(request, std::move(copies));
  const auto answer = TRY(edge_.await<calls::EstateAnswer>());
  if (!answer.failure.empty()) return Error{.kind = ErrorKind::kSystem, .message = answer.failure};
  return Answer{edge_.take_descriptor(), answer.has_keeper};
}

Result<void> LentEstate::await_turn(uint64_t files_digest) {
  found_keeper_ = dispatcher_.await_turn(files_digest).has_keeper;
  return {};
}

Result<UniqueFd> LentEstate::find(const std::string& name) {
  return TRY(ask(calls::Find{name})).fd;
}

Result<void> LentEstate::keep(const std::string& name, int fd) {
  TRY(ask(calls::Keep{name}, {fd}));
  return {};
}

void LentEstate::discard(const std::string& prefix) { std::ignore = ask(calls::Discard{prefix}); }

Result<std::unique_ptr<ipc::Estate::Keeper>> LentEstate::start_keeper(const ipc::Command& command) {
  calls::StartKeeper order{command.program, command.arguments, command.variables, {}};
  std::vector<int> fds = {command.socket, command.image};
  for (const int fd : command.bequests) {
    order.bequests.push_back(fd >= 0 ? 1 : 0);
    if (fd >= 0) fds.push_back(fd);
  }
  fds.insert(fds.end(), command.libraries.begin(), command.libraries.end());
  TRY(ask(order, fds));
  return std::make_unique<EdgesKeeper>(*this);
}

std::unique_ptr<ipc::Estate::Keeper> LentEstate::inherited_keeper() {
  return found_keeper_ ? std::make_unique<EdgesKeeper>(*this) : nullptr;
}

}  // namespace relight::front
