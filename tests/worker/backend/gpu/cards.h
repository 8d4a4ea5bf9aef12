#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "worker/backend/device.h"

namespace relight::backend::test {

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { ::setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

// Each program that runs model_test.cpp defines these, for its kind of GPU.
Result<std::unique_ptr<Device>> open_gpu(int32_t rank);
int32_t count_gpus();
bool gpu_is_invariant();  // Without being asked to be.

}  // namespace relight::backend::test
