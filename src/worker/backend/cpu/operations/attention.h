#pragma once

#include <span>
#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/by_head.h"
#include "worker/backend/cpu/operations/collectives.h"
#include "worker/backend/cpu/operations/encoder_attention.h"
#include "worker/backend/cpu/storage/kv_cache.h"

namespace relight::backend::cpu {

// The attention operations. A query's keys are taken in tiles that are aligned to position and
// merged in order, however the work is divided.
class Attender final : public AttentionOperations {
 public:
  Attender(Context& context, Multiplier& multiplier, Reducer& reducer)
      : context_(context), head_multiplier_(context, multiplier), reducer_(reducer) {}

  Result<void> allocate(const KvCache& cache);
  void prepare(const Batch& batch);

  void rope_and_store_kv(Activations qkv, const Attention& attention) override;
  void paged_attention(Activations out, Activations qkv, const Attention& attention) override;
  void encoder_attention(Activations out, Activations qkv, const Attention& attention) override;
  void project_heads(Activations out, Activations in, const Weight& by_head) override;

 private:
  // One call's operands.
  struct Layer {
    Rows out;
    Rows qkv;
    const Attention& attention;
    Format format;
    HeadShape heads = head_shape_of(KvShape::of(attention));

    int64_t partial_size() const { return partial_floats(heads.value_size()); }
    int32_t group() const { return attention.heads / attention.kv_heads; }
  };

  // Some queries of one KV head of one sequence, numbered row by row.
  struct Bundle {
    int32_t sequence;
    int32_t kv_head;
    int32_t first_query;
    int32_t count;
    KeyRange tiles;
  };

  // One tile of one bundle, with a place for its partials.
  struct Piece {
    int32_t bundle;
    int32_t tile;
    float* partials;
  };

  struct Scratch {
    std::byte* queries;
    float* partials;
    float* totals;
    std::byte* unfolded;
  };

  struct Query {
    int64_t row;
    int32_t head;
  };

  void normalize_across_heads(Rows qkv, const Attention& attention);
  void rope_and_store(Rows qkv, const Attention& attention, bool stores);
  Work work_of(const Attention& attention) const;

  void attend(const Layer& layer);
  void list_bundles(const Layer& layer);
  bool list_pieces(const Layer& layer);
  void attend_by_bundle(const Layer& layer);
  void attend_by_piece(const Layer& layer);

  KeyRange visible_keys(const Layer& layer, const Bundle& bundle, int32_t query) const;
  Query query_of(const Layer& layer, const Bundle& bundle, int32_t query) const;
  std::byte* page(const Layer& layer, int32_t sequence, int32_t position) const;
  void pack_queries(const Layer& layer, const Bundle& bundle, std::byte* queries) const;
  TilePages pages_of(const Layer& layer, const Bundle& bundle, int32_t tile) const;
  void attend_tile(const Layer& layer, int64_t bundle_index, int32_t tile, const Scratch& scratch,
                   float* partials) const;
  void merge(const Layer& layer, const Bundle& bundle, float* totals, const float* partials) const;
  void write_out(const Layer& layer, const Bundle& bundle, const float* totals) const;

  Context& context_;
  HeadMultiplier head_multiplier_;
  Reducer& reducer_;
  EncoderAttender encoder_{context_};
  const KvCache* cache_ = nullptr;
  std::vector<Scratch> scratch_;  // For each thread.
  std::span<float> shared_partials_;

  std::span<const SequenceSpan> sequences_;
  std::vector<Bundle> bundles_;
  std::vector<Piece> pieces_;
  std::vector<float> mean_squares_;  // Of each row's queries, and of its keys.
};

}  // namespace relight::backend::cpu
