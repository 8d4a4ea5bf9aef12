#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/memory/host_memory.h"
#include "common/base/result.h"

namespace relight::backend::cpu {

enum class Purpose : uint8_t { kWeights, kBuffers, kKv };

// A back end's memory budget, and the owner of its buffers.
class Memory {
 public:
  explicit Memory(int64_t budget) : budget_(budget) {}

  Result<void> charge(Purpose purpose, int64_t bytes);
  void refund(Purpose purpose, int64_t bytes) { charged_[static_cast<int>(purpose)] -= bytes; }
  int64_t charged(Purpose purpose) const { return charged_[static_cast<int>(purpose)]; }
  int64_t budget() const { return budget_; }

  // Zeroed and aligned to a page. Pages cost nothing until they are touched.
  template <typename T>
  Result<T*> allocate(int64_t count) {
    return static_cast<T*>(TRY(allocate_bytes(count * sizeof(T))));
  }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* address) const;
  };

  Result<void*> allocate_bytes(size_t bytes);

  int64_t budget_;
  int64_t charged_[3] = {};
  std::vector<std::unique_ptr<void, Unmap>> buffers_;
};

}  // namespace relight::backend::cpu
