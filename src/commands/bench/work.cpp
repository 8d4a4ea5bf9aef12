#include "commands/bench/work.h"

#include <algorithm>
#include <cmath>

namespace relight::bench {

Work& Work::operator+=(const Work& other) {
  bytes += other.bytes;
  for (const auto& [encoding, count] : other.operations) operations[encoding] += count;
  return *this;
}

double Work::total_operations() const {
  double total = 0;
  for (const auto& [encoding, count] : operations) total += count;
  return total;
}

Work matrix_work(const PackedMatrix& matrix, int64_t rows, int32_t top_k) {
  const double chance_unused = std::pow(1 - static_cast<double>(top_k) / matrix.experts, rows);
  return {.bytes = matrix.bytes * matrix.experts * (1 - chance_unused),
          .operations = {{matrix.encoding, 2 * matrix.values * rows * top_k}}};
}

Work attention_work(const backend::Attention& attention,
                    std::span<const backend::SequenceSpan> sequences, size_t bytes_per_value) {
  const auto visible_from = [&](int32_t position) {
    return attention.window > 0 ? std::min(position + 1, attention.window) : position + 1;
  };
  double positions_read = 0;
  double pairs = 0;
  for (const backend::SequenceSpan& span : sequences) {
    positions_read += visible_from(span.first_position) + span.count - 1;
    for (int32_t i = 0; i < span.count; ++i) pairs += visible_from(span.first_position + i);
  }
  const double key_and_value = 2.0 * attention.head_size;
  return {.bytes = positions_read * attention.kv_heads * key_and_value * bytes_per_value,
          .operations = {{Encoding::kFloat, 2 * pairs * attention.heads * key_and_value}}};
}

double Peaks::seconds_to_compute(const Work& work) const {
  double seconds = 0;
  for (const auto& [encoding, count] : work.operations) {
    seconds += count / operations_per_second.at(encoding);
  }
  return seconds;
}

}  // namespace relight::bench
