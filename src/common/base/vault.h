#pragma once

#include <map>
#include <string>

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
};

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

 private:
  std::map<std::string, UniqueFd> kept_;
};

}  // namespace relight
