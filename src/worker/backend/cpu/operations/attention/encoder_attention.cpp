#include "worker/backend/cpu/operations/attention/encoder_attention.h"

#include <algorithm>

#include "common/base/check.h"

namespace relight::backend::cpu {

Result<void> EncoderAttender::allocate(const KvShape& shape) {
  const int64_t each = encoder_scratch_floats(shape.head_size);
  scratch_ = Rows(TRY(context_.memory.allocate<float>(each * context_.pool.threads())), each);
  return {};
}

// Every item packs the keys again, so runs are as long as still leaves each thread a few.
void EncoderAttender::list_items(int32_t heads) {
  constexpr int64_t kItemsForEachThread = 4;
  constexpr int64_t kShortestRun = 32;
  const int64_t share = context_.rows() * heads / (kItemsForEachThread * context_.pool.threads());
  const auto run = static_cast<int32_t>(
      std::clamp<int64_t>(round_up(share, kShortestRun), kShortestRun, kEncoderQueries));
  items_.clear();
  for (int32_t sequence = 0; sequence < std::ssize(context_.batch.sequences); ++sequence) {
    const int32_t length = context_.batch.sequences[sequence].count;
    for (int32_t first = 0; first < length; first += run) {
      for (int32_t head = 0; head < heads; ++head) {
        items_.push_back({sequence, head, first, std::min(first + run, length)});
      }
    }
  }
}

void EncoderAttender::attend(Rows out, Rows qkv, const Attention& attention) {
  RELIGHT_CHECK(encoder_scratch_floats(attention.head_size) <= scratch_.stride);
  const EncoderKernels& kernels = context_.kernels.encoder;
  const auto kernel = context_.config.dtype == DType::kF32 ? kernels.attend : kernels.attend_narrow;
  const int32_t radius = attention.bias_radius();
  list_items(attention.heads);
  context_.for_each(std::ssize(items_), [&](int64_t index, int thread) {
    const auto [sequence, head, first_query, end_query] = items_[index];
    const SequenceSpan& span = context_.batch.sequences[sequence];
    const int32_t kv_head = head / (attention.heads / attention.kv_heads);
    const float* row = qkv[span.first_row];
    const float* biases = attention.distance_bias.data;
    kernel({.queries = row + attention.query_at(head),
            .keys = row + attention.key_at(kv_head),
            .values = row + attention.value_at(kv_head),
            .stride = qkv.stride,
            .out = out[span.first_row] + int64_t{head} * attention.head_size,
            .out_stride = out.stride,
            .length = span.count,
            .first_query = first_query,
            .end_query = end_query,
            .size = attention.head_size,
            .scale = attention.scale,
            .softcap = attention.softcap,
            .window = attention.window,
            .bias = biases == nullptr ? nullptr : biases + attention.bias_at(head),
            .bias_radius = radius,
            .scratch = scratch_[thread]});
  });
}

Work EncoderAttender::work_of(const Attention& attention) const {
  double pairs = 0;
  for (const SequenceSpan& span : context_.batch.sequences) {
    const int32_t reach = attention.window == 0 ? span.count : 2 * attention.window - 1;
    pairs += static_cast<double>(span.count) * std::min(span.count, reach);
  }
  return {.operations = {{Encoding::kFloat, 4 * pairs * attention.heads * attention.head_size}}};
}

}  // namespace relight::backend::cpu
