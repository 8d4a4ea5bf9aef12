#include "worker/backend/cpu/operations/attention/attention.h"

#include <cmath>

#include "worker/backend/cpu/operations/pictures.h"
#include "worker/backend/cpu/stopwatch.h"
#include "worker/backend/cpu/storage/packed_matrix.h"

namespace relight::backend::cpu {

Result<void> Attender::allocate(const KvCache& cache) {
  cache_ = &cache;
  if (cache.layout().encoder) TRY(encoder_.allocate(*cache.layout().encoder));
  return paged_.allocate(cache);
}

void Attender::rope_and_store_kv(Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.profile, "rope_and_store_kv");
  rope_and_store(qkv, attention, /*stores=*/true);
}

void Attender::paged_attention(Activations out, Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.profile, "paged_attention",
                        [&] { return paged_.work_of(attention); });
  paged_.attend(out, qkv, attention);
}

void Attender::encoder_attention(Activations out, Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.profile, "encoder_attention",
                        [&] { return encoder_.work_of(attention); });
  if (attention.changes_heads()) rope_and_store(qkv, attention, /*stores=*/false);
  encoder_.attend(out, qkv, attention);
}

void Attender::project_heads(Activations out, Activations in, const Weight& by_head) {
  const PackedWeight& weight = packed(by_head);
  const Stopwatch timed(context_.profile, "project_heads",
                        [&] { return weight.work(context_.rows(), weight.matrices.size()); });
  head_multiplier_.apply(out, in, context_.rows(), weight);
}

// Ranks have equal shares, so the mean of their means is right even where they hold the same keys.
void Attender::normalize_across_heads(Rows qkv, const Attention& attention) {
  const RowKernels& kernels = context_.kernels.rows;
  const int64_t rows = context_.rows();
  const auto for_each_part = [&](auto work) {
    context_.for_rows(rows, qkv.stride, [&](int64_t row) {
      work(qkv[row], attention.query_norm, mean_squares_[2 * row]);
      work(qkv[row] + attention.key_at(0), attention.key_norm, mean_squares_[2 * row + 1]);
    });
  };
  mean_squares_.resize(2 * rows);
  for_each_part([&](const float* values, const Norm& norm, float& mean) {
    mean = kernels.sum_of_squares(values, norm.scale.size) /
           (norm.scale.size * context_.config.tensor_ranks);
  });
  reducer_.all_reduce(mean_squares_);
  for_each_part([&](float* values, const Norm& norm, float mean) {
    kernels.multiply(values, norm.scale.data, 1 / std::sqrt(mean + norm.epsilon), norm.scale.size);
  });
}

void Attender::rope_and_store(Rows qkv, const Attention& attention, bool stores) {
  if (attention.norms_span_heads) normalize_across_heads(qkv, attention);
  const RowKernels& kernels = context_.kernels.rows;
  const Rope& rope = attention.rope;
  const auto normalize = [&](float* head, const Norm& norm) {
    if (norm.scale) kernels.normalize(head, head, norm, norm.scale.size);
  };
  context_.for_rows(context_.rows(), qkv.stride, [&](int64_t row) {
    const int32_t position = context_.position_of(row);
    std::vector<float> mixed;
    const float* angles = angles_of(rope, context_.sequence_of(row), position, mixed);
    const auto normalize_and_rotate = [&](float* head, const Norm& norm) {
      if (!attention.norms_span_heads) normalize(head, norm);
      if (rope.dimensions == 0) return;
      kernels.rotate(head, angles, rope);
    };
    for (int32_t head = 0; head < attention.heads; ++head) {
      float* query = qkv[row] + attention.query_at(head);
      normalize_and_rotate(query, attention.query_norm);
      if (!attention.query_scales) continue;
      kernels.scale_and_cap(query, query, attention.query_scales.data[position], 0,
                            attention.head_size);
    }
    if (!attention.stores_kv) return;
    for (int32_t head = 0; head < attention.kv_heads; ++head) {
      normalize_and_rotate(qkv[row] + attention.key_at(head), attention.key_norm);
      normalize(qkv[row] + attention.value_at(head), attention.value_norm);
    }
    if (!stores) return;
    cache_->store(context_.sequence_of(row).blocks, attention.kv_layer, position,
                  {.keys = qkv[row] + attention.key_at(0),
                   .values = qkv[row] + attention.value_at(0),
                   .key_scale = attention.key_scale,
                   .value_scale = attention.value_scale});
  });
}

}  // namespace relight::backend::cpu
