#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/worker/backend/reference.h"
#include "tests/worker/backend/targets.h"
#include "tests/worker/backend/test_matrix.h"
#include "worker/backend/device.h"

namespace relight::backend::test {

struct RigOptions {
  int threads = 2;
  // The target's dtype replaces the one here.
  BackendConfig config = {.vocabulary = 1024,
                          .max_model_len = 1024,
                          .max_sequences = 64,
                          .max_rows = 64,
                          .max_logprobs = 20,
                          .memory_budget = int64_t{1} << 30,
                          .enforce_eager = true};
  Vault* vault = nullptr;  // Of an earlier rig, or null for a new one.
  Communicator* communicator = nullptr;
};

// Rows that can be written to their activations.
struct Input {
  const Weight* table = nullptr;
  Activations activations;
  Activations residual;
};

// A back end under test. Values enter by `embed` and leave by `pool` or `sample`, since only the
// back end knows what activations hold. Failures throw.
class Rig {
 public:
  static constexpr int32_t kBlocks = 96;

  explicit Rig(const Target& target, RigOptions options = {});

  Backend* operator->() const { return backend_.get(); }
  backend::Operations ops() const { return backend_->operations(); }
  const Progress& progress() const { return progress_; }

  // Loading, in an order that gives each weight its name.
  Weight* load(const MatrixSource& source, WeightUse use = WeightUse::kLinear);
  Weight* load_experts(std::span<const MatrixSource* const> sources, WeightUse use);
  Vector load(const Row& values);
  Norm load(const reference::Normalization& norm);
  Input input(const Table& rows);
  Activations activations(int64_t width);
  // Returns whether the KV pool was already there.
  bool finish(const CacheNeeds& needs = one_small_layer(), int32_t blocks = kBlocks);
  static CacheNeeds one_small_layer() {
    return {.kv = {{.heads = 1, .kv_heads = 1, .head_size = 64}}};
  }

  // A step in which the batch's tokens pick the rows of `input` that `forward` starts from.
  BatchOutput step(const Input& input, const Batch& batch, FunctionRef<void()> forward);
  // The same for these rows, each a sequence of its own, returning what `out` then holds.
  Table run(const Input& input, std::span<const Token> rows, Activations out,
            FunctionRef<void()> forward);
  Table read(Activations activations, int64_t rows);

 private:
  std::string next_name() { return std::to_string(names_++); }

  alignas(4096) Progress progress_{};
  DType dtype_;
  int32_t stages_;
  LocalVault own_vault_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Backend> backend_;
  int names_ = 0;
};

// first, first + 1, ...
std::vector<int32_t> count_up(int64_t count, int32_t first = 0);
// Each row is a sequence at position 0, and all are pooled if `pooled`.
std::vector<SequenceSpan> single_rows(int64_t rows, bool pooled = false);

// Whether no error passes `tolerance` times the root mean square of its row of `expected`.
testing::AssertionResult is_near(const Table& actual, const Table& expected, double tolerance);

template <typename Function>
Table map_rows(const Table& rows, Function function) {
  Table out;
  for (const Row& row : rows) out.push_back(function(row));
  return out;
}

// The tests that run on every target.
class Operations : public testing::TestWithParam<Target> {
 protected:
  static const Target& target() { return GetParam(); }
  static DType dtype() { return target().dtype; }
  static double tolerance(const Form& form = {}) {
    return form.is_integer() ? target().integer_tolerance : target().tolerance;
  }
  // Those of every checkpoint, and any more that this back end takes.
  static std::vector<Form> forms();

  Random random{1};
};

// GoogleTest finds it by this name.
void PrintTo(const Target& target, std::ostream* out);

}  // namespace relight::backend::test
