#include "worker/backend/gpu/cuda/runtime/card_address_space.h"

#include "common/base/check.h"
#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

constexpr CUmemAllocationHandleType kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp chunk_properties(const Card& card) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kHandleType;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = card.ordinal;
  return properties;
}

class CardAddressSpace final : public AddressSpace {
 public:
  CardAddressSpace(const Card& card, CUdeviceptr base, size_t reserved, size_t chunk_bytes,
                   Progress& progress)
      : driver_(card.driver),
        properties_(chunk_properties(card)),
        base_(base),
        reserved_(reserved),
        chunk_bytes_(chunk_bytes),
        progress_(progress) {}
  CardAddressSpace(const CardAddressSpace&) = delete;
  CardAddressSpace& operator=(const CardAddressSpace&) = delete;

  ~CardAddressSpace() override {
    for (size_t index = 0; index < mapped_; ++index) driver_.cuMemUnmap(start(index), chunk_bytes_);
    driver_.cuMemAddressFree(base_, reserved_);
  }

  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  std::byte* base() const override { return reinterpret_cast<std::byte*>(base_); }
  size_t chunk_bytes() const override { return chunk_bytes_; }

  Result<UniqueFd> create_chunk() override {
    CUmemGenericAllocationHandle handle = 0;
    TRY(check(driver_.cuMemCreate(&handle, chunk_bytes_, &properties_, 0), "allocate GPU memory"));
    int fd = -1;
    const CUresult exported = driver_.cuMemExportToShareableHandle(&fd, handle, kHandleType, 0);
    driver_.cuMemRelease(handle);
    TRY(check(exported, "export GPU memory"));
    return UniqueFd(fd);
  }

  Result<void> map_chunk(size_t index, int fd) override {
    RELIGHT_CHECK(index == mapped_ && (index + 1) * chunk_bytes_ <= reserved_);
    CUmemGenericAllocationHandle handle = 0;
    // The "pointer" is the descriptor itself.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* shareable = reinterpret_cast<void*>(static_cast<uintptr_t>(fd));
    TRY(check(driver_.cuMemImportFromShareableHandle(&handle, shareable, kHandleType),
              "import GPU memory"));
    const CUresult mapped = driver_.cuMemMap(start(index), chunk_bytes_, 0, handle, 0);
    driver_.cuMemRelease(handle);
    TRY(check(mapped, "map GPU memory"));
    ++mapped_;
    progress_.advance();
    return allow(index, 1, Access::kReadWrite);
  }

  Result<void> protect(size_t chunks, Access access) override {
    return chunks == 0 ? Result<void>() : allow(0, chunks, access);
  }

 private:
  CUdeviceptr start(size_t index) const { return base_ + index * chunk_bytes_; }

  Result<void> allow(size_t first, size_t chunks, Access access) {
    const CUmemAccessDesc rights{properties_.location, access == Access::kReadWrite
                                                           ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                           : CU_MEM_ACCESS_FLAGS_PROT_READ};
    return check(driver_.cuMemSetAccess(start(first), chunks * chunk_bytes_, &rights, 1),
                 "set the access to GPU memory");
  }

  DriverLibrary driver_;
  CUmemAllocationProp properties_;
  CUdeviceptr base_;
  size_t reserved_;
  size_t chunk_bytes_;
  Progress& progress_;
  size_t mapped_ = 0;
};

}  // namespace

Result<int64_t> chunk_granularity(const Card& card) {
  const CUmemAllocationProp properties = chunk_properties(card);
  size_t bytes = 0;
  TRY(check(card.driver.cuMemGetAllocationGranularity(&bytes, &properties,
                                                      CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
            "give its page size"));
  return static_cast<int64_t>(bytes);
}

Result<std::unique_ptr<AddressSpace>> card_address_space(const Card& card, int64_t chunk_bytes,
                                                         Progress& progress, int64_t most_bytes) {
  const size_t reserved = round_up(most_bytes > 0 ? most_bytes : card.memory, chunk_bytes);
  CUdeviceptr base = 0;
  TRY(check(card.driver.cuMemAddressReserve(&base, reserved, 0, 0, 0), "reserve addresses"));
  return std::make_unique<CardAddressSpace>(card, base, reserved, chunk_bytes, progress);
}

}  // namespace relight::backend::cuda
