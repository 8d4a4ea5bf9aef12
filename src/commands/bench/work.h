#pragma once

// The least that each operation must read and compute, from shapes alone.

#include <cstdint>
#include <map>
#include <span>

#include "common/base/matrix_source.h"
#include "worker/backend/batch.h"
#include "worker/backend/operands.h"

namespace relight::bench {

struct Work {
  double bytes = 0;  // Of weights and KV. Activations are taken to stay in the cache.
  // A multiply-add is two. Each encoding of weights has its own instructions, and its own peak.
  std::map<Encoding, double> operations;

  Work& operator+=(const Work& other);
  double total_operations() const;
};

// A matrix as a back end packed it, or several of one shape.
struct PackedMatrix {
  double bytes = 0;   // Of one.
  double values = 0;  // Likewise.
  Encoding encoding = Encoding::kFloat;
  int32_t experts = 1;
};

// Each row goes through `top_k` of the experts, which are taken to be equally likely.
Work matrix_work(const PackedMatrix& matrix, int64_t rows, int32_t top_k = 1);

Work attention_work(const backend::Attention& attention,
                    std::span<const backend::SequenceSpan> sequences, size_t bytes_per_value);

struct Peaks {
  double bytes_per_second = 0;
  std::map<Encoding, double> operations_per_second;

  double seconds_to_read(const Work& work) const { return work.bytes / bytes_per_second; }
  double seconds_to_compute(const Work& work) const;
};

}  // namespace relight::bench
