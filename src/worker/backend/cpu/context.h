#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/numeric.h"
#include "worker/backend/cpu/kernels/kernels.h"
#include "worker/backend/cpu/storage/memory.h"
#include "worker/backend/cpu/thread_pool.h"
#include "worker/backend/device.h"

namespace relight::backend::cpu {

// Rows of floats. If there are `picks`, row i is the one that picks[i] names.
struct Rows {
  float* data = nullptr;
  int64_t stride = 0;
  const int32_t* picks = nullptr;

  Rows() = default;
  Rows(float* data, int64_t stride, const int32_t* picks = nullptr)
      : data(data), stride(stride), picks(picks) {}
  Rows(Activations activations, const int32_t* picks = nullptr)
      : Rows(static_cast<float*>(activations.data), activations.width, picks) {}

  int64_t index(int64_t row) const { return picks == nullptr ? row : picks[row]; }
  float* operator[](int64_t row) const { return data + index(row) * stride; }
  Rows from(int64_t row) const {
    return picks == nullptr ? Rows((*this)[row], stride) : Rows(data, stride, picks + row);
  }
};

// What the parts of one back end share.
struct Context {
  BackendConfig config;
  const Kernels& kernels;
  ThreadPool& pool;
  Progress& progress;
  Memory memory;
  StepProfile* profile = nullptr;

  // The step that is running.
  Batch batch;
  std::vector<int32_t> sequence_of_row;

  void set_batch(const Batch& next) {
    batch = next;
    sequence_of_row.resize(batch.tokens.size());
    for (int32_t i = 0; i < std::ssize(batch.sequences); ++i) {
      const SequenceSpan& sequence = batch.sequences[i];
      std::fill_n(sequence_of_row.begin() + sequence.first_row, sequence.count, i);
    }
  }
  int64_t rows() const { return std::ssize(batch.tokens); }
  const SequenceSpan& sequence_of(int64_t row) const {
    return batch.sequences[sequence_of_row[row]];
  }
  int32_t position_of(int64_t row) const {
    const SequenceSpan& sequence = sequence_of(row);
    return sequence.first_position + static_cast<int32_t>(row) - sequence.first_row;
  }
  std::span<float> values_of(Activations activations) const {
    return {static_cast<float*>(activations.data), static_cast<size_t>(rows() * activations.width)};
  }

  void for_each(int64_t items, ThreadPool::Work work) { pool.for_each(items, progress, work); }

  // Calls work(begin, end, thread) for ranges that cover `count` things, each of which is a light
  // pass over `values` numbers. Too little to pay for another thread stays on this one.
  template <typename Work>
  void for_ranges(int64_t count, int64_t values, Work work) {
    constexpr int64_t kValuesWorthAnItem = 4096;
    const int64_t most = std::min<int64_t>(count, int64_t{8} * pool.threads());
    const EvenSplit ranges{count, std::min(count * values / kValuesWorthAnItem + 1, most)};
    for_each(ranges.parts, [&](int64_t range, int thread) {
      work(ranges.start(range), ranges.start(range + 1), thread);
    });
  }

  // The same, calling work(row) for each.
  template <typename Work>
  void for_rows(int64_t count, int64_t values, Work work) {
    for_ranges(count, values, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t row = begin; row < end; ++row) work(row);
    });
  }
};

}  // namespace relight::backend::cpu
