#include "worker/backend/gpu/operations/pictures.h"

#include <algorithm>

#include "common/base/numeric.h"

namespace relight::backend::gpu {

Result<void> PicturePasses::reserve() {
  constexpr int64_t kStagingBytes = 8 * kMiB;  // More than the widest row.
  return context_.config.takes_views ? staging_.reserve(context_.memory, kStagingBytes)
                                     : Result<void>();
}

int32_t PicturePasses::rows_at_a_time(int32_t width) const {
  return static_cast<int32_t>(staging_.size() / sizeof(float) / width);
}

void PicturePasses::put_views(Activations out, int32_t level, bool adds) {
  for (const SequenceSpan& span : sequences_) {
    for (const ViewSpan& view : views_from(span.views, span.first_position)) {
      const int32_t begin = std::max(view.place.first, span.first_position);
      const int32_t end = std::min(view.place.end(), span.first_position + span.count);
      if (begin >= end) break;
      const int64_t index = int64_t{level} * view.place.tokens() + begin - view.place.first;
      put(rows_from(context_.rows(out), span.first_row + begin - span.first_position),
          view.values + index * out.width, end - begin, adds);
    }
  }
}

void PicturePasses::put(Rows out, const float* values, int32_t count, bool adds) {
  const int32_t most = rows_at_a_time(out.width);
  for (int64_t first = 0; first < count; first += most) {
    const auto rows = static_cast<int32_t>(std::min<int64_t>(most, count - first));
    context_.queue.note(context_.queue.write_now(staging_.data(), values + first * out.width,
                                                 sizeof(float) * rows * out.width));
    if (adds) {
      context_.kernels.add_rows(rows_from(out, first), staged(out.width), 1, rows);
    } else {
      context_.kernels.apply_epilogue({rows_from(out, first), staged(out.width)}, rows);
    }
  }
}

void PicturePasses::read_rows(std::span<float> values, Activations in) {
  const int32_t count = context_.step.plan.live_rows;
  const int32_t most = rows_at_a_time(in.width);
  for (int64_t first = 0; first < count; first += most) {
    const auto rows = static_cast<int32_t>(std::min<int64_t>(most, count - first));
    context_.kernels.apply_epilogue({staged(in.width), rows_from(context_.rows(in), first)}, rows);
    context_.queue.note(context_.queue.read_now(&values[first * in.width], staging_.data(),
                                                sizeof(float) * rows * in.width));
  }
}

void PicturePasses::clamp(Activations out, Activations in, const Clamp& clamp) {
  const Rows part = columns_of(context_.rows(out), clamp.first_output, in.width);
  const int32_t count = context_.step.plan.rows;
  context_.kernels.clamp_rows(part, context_.rows(in), clamp.least, clamp.most, count);
  if (!clamp.then_gelu) return;
  context_.kernels.apply_epilogue({.out = part, .in = part, .activation = Activation::kGeluTanh},
                                  count);
}

}  // namespace relight::backend::gpu
