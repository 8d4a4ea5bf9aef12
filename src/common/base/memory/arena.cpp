#include "common/base/memory/arena.h"

#include <sys/mman.h>

#include <array>
#include <atomic>

#include "common/base/function_ref.h"
#include "common/base/numeric.h"

namespace relight {
namespace {

class HostAddressSpace final : public AddressSpace {
 public:
#ifdef RELIGHT_EMULATED
  // qemu-user keeps a record for each reserved page.
  static constexpr size_t kReservedBytes = 2 * kGiB;
#elif defined(__SANITIZE_THREAD__)
  // The tests hold eight ranks in one process, which has little address space left.
  static constexpr size_t kReservedBytes = 32 * kGiB;
#else
  static constexpr size_t kReservedBytes = 2048 * kGiB;
#endif

  explicit HostAddressSpace(void* reserved) : reserved_(reserved) {}
  HostAddressSpace(const HostAddressSpace&) = delete;
  HostAddressSpace& operator=(const HostAddressSpace&) = delete;
  ~HostAddressSpace() override { ::munmap(reserved_, kReservedBytes); }

  std::byte* base() const override {
    const auto address = reinterpret_cast<uintptr_t>(reserved_);
    return static_cast<std::byte*>(reserved_) + (round_up(address, kHugePage) - address);
  }

  size_t chunk_bytes() const override { return kGiB; }

  Result<UniqueFd> create_chunk() override { return create_shared_memory("arena", chunk_bytes()); }

  Result<void> map_chunk(size_t index, int fd) override {
    if ((index + 1) * chunk_bytes() + kHugePage > kReservedBytes) {
      return configuration_error(
          "One worker cannot hold more than {} GiB of weights or of KV cache. Raise "
          "--tensor-parallel-size.",
          index);
    }
    std::byte* address = base() + index * chunk_bytes();
    if (::mmap(address, chunk_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
        MAP_FAILED) {
      return errno_error("map shared memory");
    }
    ::madvise(address, chunk_bytes(), MADV_HUGEPAGE);
    return {};
  }

  Result<void> protect(size_t chunks, Access access) override {
    const int protection = PROT_READ | (access == Access::kReadWrite ? PROT_WRITE : 0);
    if (chunks > 0 && ::mprotect(base(), chunks * chunk_bytes(), protection) != 0) {
      return errno_error("protect shared memory");
    }
    return {};
  }

 private:
  void* reserved_;
};

Result<int> find_or_keep(Vault& vault, const std::string& name,
                         FunctionRef<Result<UniqueFd>()> create) {
  if (const int fd = TRY(vault.find(name)); fd >= 0) return fd;
  TRY(vault.keep(name, TRY(create())));
  return vault.find(name);
}

uint64_t hash_name(std::string_view name) { return std::hash<std::string_view>{}(name); }

}  // namespace

Result<std::unique_ptr<AddressSpace>> host_address_space() {
  void* reserved = ::mmap(nullptr, HostAddressSpace::kReservedBytes, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return errno_error("reserve addresses");
  return std::make_unique<HostAddressSpace>(reserved);
}

// A worker can die between any two stores, so an entry is written whole before it is counted.
struct Arena::Ledger {
  struct Entry {
    uint64_t name;
    uint64_t offset;
    uint64_t size;
    std::atomic<bool> complete;
  };

  std::atomic<size_t> count;
  std::array<Entry, 1 << 20> entries;
};

Result<Arena> Arena::open(std::string name, std::unique_ptr<AddressSpace> space, Vault& vault) {
  const std::string ledger_name = name + ".ledger";
  const int fd = TRY(find_or_keep(
      vault, ledger_name, [&] { return create_shared_memory(ledger_name, sizeof(Ledger)); }));
  Mapping ledger = TRY(Mapping::of(fd, Access::kReadWrite));
  Arena arena(std::move(name), std::move(space), vault, std::move(ledger));
  TRY(arena.map_up_to(arena.used_bytes()));
  return arena;
}

Arena::Arena(std::string name, std::unique_ptr<AddressSpace> space, Vault& vault, Mapping mapping)
    : name_(std::move(name)),
      space_(std::move(space)),
      vault_(&vault),
      ledger_(std::move(mapping)) {
  for (size_t i = 0; i < ledger().count; ++i) entry_of_name_[ledger().entries[i].name] = i;
}

Arena::Ledger& Arena::ledger() const { return *reinterpret_cast<Ledger*>(ledger_.bytes().data()); }

Result<Arena::Span> Arena::claim(std::string_view name, size_t size) {
  if (!contains(name)) {
    const size_t index = ledger().count;
    if (index == ledger().entries.size()) {
      return configuration_error("The {} arena has no room for another tensor.", name_);
    }
    const size_t offset = round_up(used_bytes(), kAlignment);
    TRY(map_up_to(offset + size));
    Ledger::Entry& entry = ledger().entries[index];
    entry.name = hash_name(name);
    entry.offset = offset;
    entry.size = size;
    ledger().count = index + 1;
    entry_of_name_[entry.name] = index;
  }
  const Ledger::Entry& entry = ledger().entries[entry_of_name_.at(hash_name(name))];
  if (entry.size != size) {
    return configuration_error("{} changed its size while the server ran. Restart the server.",
                               name);
  }
  return Span{.data = space_->base() + entry.offset, .size = size, .complete = entry.complete};
}

void Arena::mark_complete(std::string_view name) {
  ledger().entries[entry_of_name_.at(hash_name(name))].complete = true;
}

bool Arena::contains(std::string_view name) const {
  return entry_of_name_.contains(hash_name(name));
}

Result<void> Arena::protect(Access access) { return space_->protect(mapped_chunks_, access); }

size_t Arena::used_bytes() const {
  if (ledger().count == 0) return 0;
  const Ledger::Entry& last = ledger().entries[ledger().count - 1];
  return last.offset + last.size;
}

Result<void> Arena::map_up_to(size_t end) {
  for (; mapped_chunks_ * space_->chunk_bytes() < end; ++mapped_chunks_) {
    const int fd = TRY(find_or_keep(*vault_, fmt::format("{}.{}", name_, mapped_chunks_),
                                    [&] { return space_->create_chunk(); }));
    TRY(space_->map_chunk(mapped_chunks_, fd));
  }
  return {};
}

}  // namespace relight
