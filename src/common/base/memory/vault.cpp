#include "common/base/memory/vault.h"

#include <algorithm>

#include "common/base/check.h"

namespace relight {

Result<Mapping> find_or_fill(Vault& vault, const std::string& name, size_t bytes,
                             FunctionRef<void(std::span<std::byte>)> fill) {
  if (TRY(vault.find(name)) < 0) {
    UniqueFd memory = TRY(create_shared_memory(name, bytes));
    const Mapping writable = TRY(Mapping::of(memory.get(), Access::kReadWrite));
    fill(writable.bytes());
    TRY(vault.keep(name, std::move(memory)));
  }
  const int kept = TRY(vault.find(name));
  Mapping mapping = TRY(Mapping::of(kept, Access::kReadOnly));
  RELIGHT_CHECK(mapping.bytes().size() == bytes);
  return mapping;
}

Result<void> LocalVault::discard(const std::string& prefix,
                                 const std::vector<std::string>& spared) {
  std::erase_if(kept_, [&](const auto& entry) {
    const auto begins = [&](const std::string& start) { return entry.first.starts_with(start); };
    return begins(prefix) && std::ranges::none_of(spared, begins);
  });
  return {};
}

}  // namespace relight
