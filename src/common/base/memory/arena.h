#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "common/base/memory/host_memory.h"
#include "common/base/memory/vault.h"
#include "common/base/result.h"

namespace relight {

// One range of a device's addresses, filled from its start with equal chunks of memory, each of
// which is a file descriptor.
class AddressSpace {
 public:
  virtual ~AddressSpace() = default;

  virtual std::byte* base() const = 0;
  virtual size_t chunk_bytes() const = 0;
  virtual Result<UniqueFd> create_chunk() = 0;
  // Maps it readable and writable at base() + index * chunk_bytes().
  virtual Result<void> map_chunk(size_t index, int fd) = 0;
  virtual Result<void> protect(size_t chunks, Access access) = 0;
};

Result<std::unique_ptr<AddressSpace>> host_address_space();

// Named spans of device memory that outlive the process. The chunks and a ledger of the spans are
// kept in a vault, so the next worker finds each span where the last one left it.
class Arena {
 public:
  static constexpr size_t kAlignment = 256;

  struct Span {
    std::byte* data = nullptr;
    size_t size = 0;
    bool complete = false;  // Some worker filled it, and it needs no filling again.
  };

  static Result<Arena> open(std::string name, std::unique_ptr<AddressSpace> space, Vault& vault);

  // The span of this name, made if it is new. A span that changed its size is an error.
  Result<Span> claim(std::string_view name, size_t size);
  void mark_complete(std::string_view name);
  bool contains(std::string_view name) const;

  // Applies to every span claimed so far.
  Result<void> protect(Access access);

  size_t used_bytes() const;

 private:
  struct Ledger;

  Arena(std::string name, std::unique_ptr<AddressSpace> space, Vault& vault, Mapping mapping);
  Ledger& ledger() const;
  Result<void> map_up_to(size_t end);

  std::string name_;
  std::unique_ptr<AddressSpace> space_;
  Vault* vault_;
  Mapping ledger_;
  std::unordered_map<uint64_t, size_t> entry_of_name_;
  size_t mapped_chunks_ = 0;
};

}  // namespace relight
