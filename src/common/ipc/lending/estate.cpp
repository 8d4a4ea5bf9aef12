#include "common/ipc/lending/estate.h"

#include <algorithm>
#include <utility>

#include "common/ipc/process.h"

namespace relight::ipc {
namespace {

class OwnKeeper final : public Estate::Keeper {
 public:
  explicit OwnKeeper(ProcessTree tree) : tree_(std::move(tree)) {}
  bool kill_and_reap() override { return tree_.kill_and_reap(); }

 private:
  ProcessTree tree_;
};

}  // namespace

Result<std::unique_ptr<Estate::Keeper>> Estate::start_keeper(const Command& command) {
  return std::make_unique<OwnKeeper>(TRY(ProcessTree::start(command)));
}

Result<std::optional<std::string>> Estate::read(const std::string& name) {
  const UniqueFd fd = TRY(find(name));
  if (!fd) return std::nullopt;
  const Mapping mapping = TRY(Mapping::of(fd.get(), Access::kReadOnly));
  return std::string(reinterpret_cast<const char*>(mapping.bytes().data()), mapping.bytes().size());
}

Result<void> Estate::write(const std::string& name, std::string_view bytes) {
  const UniqueFd fd = TRY(create_shared_memory("estate", bytes.size()));
  const Mapping mapping = TRY(Mapping::of(fd.get(), Access::kReadWrite));
  std::ranges::copy(std::as_bytes(std::span(bytes)), mapping.bytes().begin());
  return keep(name, fd.get());
}

Result<Mapping> Estate::memory(const std::string& name, size_t bytes) {
  const std::string sized = fmt::format("{}.{}", name, bytes);
  UniqueFd fd = TRY(find(sized));
  if (!fd) {
    fd = TRY(create_shared_memory("estate", bytes));
    TRY(keep(sized, fd.get()));
  }
  return Mapping::of(fd.get(), Access::kReadWrite);
}

}  // namespace relight::ipc
