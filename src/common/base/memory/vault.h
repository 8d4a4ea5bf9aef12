#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/memory/host_memory.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight {

// Holds file descriptors by name. A worker's vault is its keeper, so what it holds outlives the
// worker; each rank has names of its own.
class Vault {
 public:
  virtual ~Vault() = default;

  // The descriptor kept under `name`, which stays the vault's, or -1.
  virtual Result<int> find(const std::string& name) = 0;

  // Once this returns, `fd` survives the caller's death.
  virtual Result<void> keep(const std::string& name, UniqueFd fd) = 0;

  // Closes all whose names begin with `prefix`, but for those that begin with one of `spared`.
  virtual Result<void> discard(const std::string& prefix,
                               const std::vector<std::string>& spared) = 0;
};

// The memory that is kept under `name`, read-only. If there is none, it is made, and kept only once
// `fill` has returned, so whatever is found is complete.
Result<Mapping> find_or_fill(Vault& vault, const std::string& name, size_t bytes,
                             FunctionRef<void(std::span<std::byte>)> fill);

// A vault that lives and dies with this process.
class LocalVault final : public Vault {
 public:
  Result<int> find(const std::string& name) override {
    const auto found = kept_.find(name);
    return found == kept_.end() ? -1 : found->second.get();
  }
  Result<void> keep(const std::string& name, UniqueFd fd) override {
    kept_[name] = std::move(fd);
    return {};
  }
  Result<void> discard(const std::string& prefix, const std::vector<std::string>& spared) override;

 private:
  std::map<std::string, UniqueFd> kept_;
};

}  // namespace relight
