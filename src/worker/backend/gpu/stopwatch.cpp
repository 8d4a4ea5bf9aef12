#include "worker/backend/gpu/stopwatch.h"

#include <algorithm>
#include <cmath>

#include "worker/backend/cache_layout.h"

namespace relight::backend::gpu {

Work work_of(const PackedWeight& weight, int32_t rows, int32_t top_k) {
  const Encoding encoding = weight.matrix.encoding;
  const double bytes_each = encoding == Encoding::kFloat                      ? 2
                            : encoding == Encoding::kInt4 || is_fp4(encoding) ? 0.5
                                                                              : 1;
  const double values = static_cast<double>(weight.matrix.rows) * weight.matrix.columns;
  const double matrices = std::max(weight.experts, 1);
  const double matrices_read = matrices * (1 - std::pow(1 - top_k / matrices, rows));
  return {.bytes = values * bytes_each * matrices_read,
          .operations = {{encoding, 2 * values * rows * top_k}}};
}

void Laps::begin_step(std::span<const SequenceSpan> sequences) {
  if (is_on()) sequences_.assign(sequences.begin(), sequences.end());
  laps_.clear();
}

Result<void> Laps::end_step() {
  if (!is_on()) return {};
  const std::vector<double> stamps = TRY(queue_.take_time_stamps());
  profile_->clear();
  for (size_t lap = 0; lap < stamps.size() / 2; ++lap) {
    auto entry = std::ranges::find(*profile_, laps_[lap].name, &OperationProfile::name);
    if (entry == profile_->end()) entry = profile_->insert(entry, {.name = laps_[lap].name});
    entry->work += laps_[lap].work;
    entry->seconds += stamps[2 * lap + 1] - stamps[2 * lap];
  }
  return {};
}

Work Laps::work_of(const Attention& attention, DType cache) const {
  double keys_read = 0;
  double scores = 0;
  for (const SequenceSpan& span : sequences_) {
    for (int32_t i = 0; i < span.count; ++i) {
      const int32_t keys = span.first_position + i + 1;
      const int32_t seen = attention.window > 0 ? std::min(keys, attention.window) : keys;
      keys_read += i == 0 ? seen : 1;
      scores += seen;
    }
  }
  const double vectors = keys_read * KvShape::of(attention).vectors_per_position();
  const double terms = scores * attention.heads * (attention.head_size + attention.value_size());
  return {.bytes = vectors * attention.head_size * static_cast<double>(size_of(cache)),
          .operations = {{Encoding::kFloat, 2 * terms}}};
}

}  // namespace relight::backend::gpu
