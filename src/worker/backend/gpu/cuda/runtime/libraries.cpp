#include "worker/backend/gpu/cuda/runtime/libraries.h"

#include <dlfcn.h>

#include <initializer_list>
#include <string>

namespace relight::backend::cuda {
namespace {

class SharedLibrary {
 public:
  // The first of `files` that opens.
  static Result<SharedLibrary> open(std::initializer_list<const char*> files, const char* cure) {
    std::string reason;
    for (const char* file : files) {
      if (void* handle = ::dlopen(file, RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle, file);
      if (reason.empty()) reason = ::dlerror();
    }
    return configuration_error("Cannot load {}. {}", reason, cure);
  }

  template <typename Function>
  Result<void> bind(Function*& pointer, const char* name) const {
    pointer = reinterpret_cast<Function*>(::dlsym(handle_, name));
    if (pointer != nullptr) return {};
    return configuration_error("{} is too old to have {}. Install a newer one.", file_, name);
  }

 private:
  SharedLibrary(void* handle, const char* file) : handle_(handle), file_(file) {}

  void* handle_;
  const char* file_;
};

}  // namespace

#define RELIGHT_BIND(name) TRY(file.bind(library.name, #name));

Result<DriverLibrary> open_driver() {
  const auto file = TRY(SharedLibrary::open({"libcuda.so.1"}, "Install NVIDIA's driver."));
  DriverLibrary library;
  RELIGHT_DRIVER_FUNCTIONS(RELIGHT_BIND)
  return library;
}

Result<LoadingLibrary> open_loading() {
  const auto file = TRY(SharedLibrary::open({"libcuda.so.1"}, "Install NVIDIA's driver."));
  LoadingLibrary library;
  RELIGHT_LOADING_FUNCTIONS(RELIGHT_BIND)
  return library;
}

// What is called here is the same in both versions, and each brings its own copy of the runtime.
Result<CublasLibrary> open_cublas() {
  const auto file =
      TRY(SharedLibrary::open({"libcublasLt.so.12", "libcublasLt.so.13"},
                              "Install cuBLAS 12 or 13, and add its folder to LD_LIBRARY_PATH."));
  CublasLibrary library;
  RELIGHT_CUBLAS_FUNCTIONS(RELIGHT_BIND)
  return library;
}

Result<NcclLibrary> open_nccl() {
  const auto file = TRY(SharedLibrary::open(
      {"libnccl.so.2"},
      "A model that spans GPUs needs NCCL: install it, and add its folder to LD_LIBRARY_PATH."));
  NcclLibrary library;
  RELIGHT_NCCL_FUNCTIONS(RELIGHT_BIND)
  return library;
}

}  // namespace relight::backend::cuda
