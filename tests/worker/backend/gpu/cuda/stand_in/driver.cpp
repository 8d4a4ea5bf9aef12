// The driver's exported allocations, as shared memory. A handle is a descriptor of its own.

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/memory/host_memory.h"
#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"

namespace relight::backend::cuda {
namespace {

constexpr size_t kGranularity = 2 * kMiB;

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult success_if(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

void* map_nothing(void* address, size_t bytes, int flags) {
  return ::mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1,
                0);
}

void add_handles(DriverLibrary& driver) {
  driver.cuMemCreate = [](auto* handle, size_t bytes, const auto* properties, auto) {
    *handle = (*create_shared_memory("stand-in", bytes)).release();
    return success_if(bytes % kGranularity == 0 &&
                      properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  };
  driver.cuMemRelease = [](auto handle) { return success_if(::close(handle) == 0); };
  driver.cuMemExportToShareableHandle = [](void* fd, auto handle, auto, auto) {
    return success_if((*static_cast<int*>(fd) = ::dup(handle)) >= 0);
  };
  driver.cuMemImportFromShareableHandle = [](auto* handle, void* fd, auto) {
    const int copy = ::dup(static_cast<int>(reinterpret_cast<uintptr_t>(fd)));
    *handle = copy;
    return success_if(copy >= 0);
  };
}

void add_addresses(DriverLibrary& driver) {
  driver.cuMemAddressReserve = [](CUdeviceptr* base, size_t bytes, auto, auto, auto) {
    void* reserved = map_nothing(nullptr, bytes, 0);
    *base = reinterpret_cast<CUdeviceptr>(reserved);
    return success_if(reserved != MAP_FAILED && bytes % kGranularity == 0);
  };
  driver.cuMemAddressFree = [](CUdeviceptr base, size_t bytes) {
    return success_if(::munmap(pointer(base), bytes) == 0);
  };
  // As on a card, only a whole allocation can be mapped, and at first it allows no access.
  driver.cuMemMap = [](CUdeviceptr address, size_t bytes, size_t offset, auto handle, auto) {
    struct stat file{};
    return success_if(::fstat(handle, &file) == 0 && file.st_size == bytes && offset == 0 &&
                      ::mmap(pointer(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, handle,
                             0) != MAP_FAILED);
  };
  driver.cuMemUnmap = [](CUdeviceptr address, size_t bytes) {
    return success_if(map_nothing(pointer(address), bytes, MAP_FIXED) != MAP_FAILED);
  };
  driver.cuMemSetAccess = [](CUdeviceptr address, size_t bytes, const auto* rights, size_t) {
    const int write = rights->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_WRITE : 0;
    return success_if(bytes > 0 && ::mprotect(pointer(address), bytes, PROT_READ | write) == 0);
  };
}

}  // namespace

Result<DriverLibrary> open_driver() {
  DriverLibrary driver;
  driver.cuDeviceGetAttribute = [](int* value, auto, auto) { return *value = 1, CUDA_SUCCESS; };
  driver.cuMemGetAllocationGranularity = [](size_t* bytes, auto, auto) {
    return *bytes = kGranularity, CUDA_SUCCESS;
  };
  add_handles(driver);
  add_addresses(driver);
  return driver;
}

// A module has the one function that it was found by.
Result<LoadingLibrary> open_loading() {
  LoadingLibrary driver;
  driver.cuFuncGetModule = [](CUmodule* module, CUfunction function) {
    return *module = reinterpret_cast<CUmodule>(function), CUDA_SUCCESS;
  };
  driver.cuModuleGetFunctionCount = [](unsigned* count, auto) { return *count = 1, CUDA_SUCCESS; };
  driver.cuModuleEnumerateFunctions = [](CUfunction* functions, unsigned count, CUmodule module) {
    return *functions = reinterpret_cast<CUfunction>(module), success_if(count == 1);
  };
  driver.cuFuncLoad = [](CUfunction function) { return success_if(function != nullptr); };
  return driver;
}

}  // namespace relight::backend::cuda
