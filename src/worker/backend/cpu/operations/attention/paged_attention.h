#pragma once

#include <span>
#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/attention/attention_plan.h"
#include "worker/backend/cpu/storage/kv_cache.h"

namespace relight::backend::cpu {

// Attention to the stored KV. A query's keys are taken in tiles that are aligned to position and
// merged in order, however the work is divided.
class PagedAttender {
 public:
  explicit PagedAttender(Context& context) : context_(context) {}

  Result<void> allocate(const KvCache& cache);
  void prepare(const Batch& batch);

  void attend(Rows out, Rows qkv, const Attention& attention);
  Work work_of(const Attention& attention);

 private:
  using Bundle = AttentionPlan::Bundle;
  using Visit = AttentionPlan::Visit;

  // One call's operands.
  struct Layer {
    Rows out;
    Rows qkv;
    const Attention& attention;
    HeadShape heads = head_shape_of(KvShape::of(attention));
    int32_t group = attention.heads / attention.kv_heads;
    int64_t partial_size = partial_floats(heads.value_size());

    const float* query_of(int32_t kv_head, const AttentionPlan::Query& query) const {
      return qkv[query.row] + attention.query_at(kv_head * group + query.head);
    }
    float* out_of(int32_t kv_head, const AttentionPlan::Query& query) const {
      return out[query.row] + int64_t{kv_head * group + query.head} * attention.value_size();
    }
  };

  struct alignas(128) Scratch {
    std::byte* queries;
    float* partials;
    float* totals;
    float* scores;
    int64_t packed = -1;  // The bundle that `queries` holds, counting through all KV heads.
  };

  bool has_few_bundles(const Layer& layer, int64_t for_each_thread) const;
  bool has_room_for_partials(const Layer& layer) const;
  void attend_by_bundle(const Layer& layer);
  void attend_by_visit(const Layer& layer);

  void pack_queries(const Layer& layer, int32_t kv_head, int32_t bundle, Scratch& scratch) const;
  KeyRange keys_of(const Visit& visit) const;
  TilePages pages_of(const Layer& layer, int32_t kv_head, const Visit& visit,
                     int32_t first_key) const;
  void attend_tile(const Layer& layer, int32_t kv_head, int64_t visit_index, Scratch& scratch,
                   float* partials) const;
  void write_out(const Layer& layer, int32_t kv_head, const Bundle& bundle,
                 const float* totals) const;

  const AttentionKernels& kernels() const {
    return context_.kernels.attention[static_cast<int>(cache_->format())];
  }

  Context& context_;
  const KvCache* cache_ = nullptr;
  std::vector<Scratch> scratch_;  // For each thread.
  std::span<float> shared_partials_;
  AttentionPlan plan_;
};

}  // namespace relight::backend::cpu
