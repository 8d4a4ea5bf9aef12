#include "worker/loop/model_files.h"

namespace relight::worker {

// In the vault, so that it is lost together with the weights.
std::string ModelFiles::mark() const { return fmt::format("packed.{}", manifest_.id); }

Result<Folder> ModelFiles::open(bool is_first) {
  using enum ipc::Certainty;
  is_packed_ = TRY(keeper_.find(mark())) >= 0;
  return keeper_.borrow(manifest_, is_packed_ ? kNone : is_first ? kByStamp : kByBytes);
}

Result<void> ModelFiles::confirm() {
  if (is_packed_) return {};
  TRY(keeper_.borrow(manifest_, ipc::Certainty::kByStamp));
  return keeper_.keep(mark(), TRY(create_shared_memory("packed", 0)));
}

}  // namespace relight::worker
