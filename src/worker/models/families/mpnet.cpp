// MPNet: RoBERTa's shape, and a learned bias on each score by the distance from query to key.

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "worker/models/family.h"
#include "worker/models/parts/encoder.h"

namespace relight::models {
namespace {

// transformers fixes both, whatever the size of the table.
constexpr int32_t kMpnetBuckets = 32;
constexpr int32_t kMpnetRadius = 128;

// Each side has a bucket for each distance below 8, and then two for each doubling.
int32_t mpnet_bucket(int32_t distance) {
  constexpr int32_t kExact = kMpnetBuckets / 4;
  const auto size = static_cast<uint32_t>(std::abs(distance));
  const auto half_doublings =
      static_cast<int32_t>(std::bit_width(size * size / (kExact * kExact))) - 1;
  const int32_t bucket = size < kExact ? static_cast<int32_t>(size) : kExact + half_doublings;
  return std::min(bucket, kMpnetBuckets / 2 - 1) + (distance > 0 ? kMpnetBuckets / 2 : 0);
}

backend::Vector load_mpnet_bias(Loader& load, const std::string& root) {
  const int32_t heads = read_heads(load).heads;
  const Range own = load.share_of_heads(heads, "attention heads");
  const int32_t buckets = load.fields().integer("relative_attention_num_buckets", kMpnetBuckets,
                                                Fields::kLargest, kMpnetBuckets);
  return load.vector(root + "encoder.relative_attention_bias.weight", {buckets, heads},
                     own.size() * (2 * kMpnetRadius + 1),
                     [&](std::span<const float> table, std::span<float> out) {
                       auto next = out.begin();
                       for (int64_t head = own.begin; head < own.end; ++head) {
                         for (int32_t i = -kMpnetRadius; i <= kMpnetRadius; ++i) {
                           *next++ = table[int64_t{mpnet_bucket(i)} * heads + head];
                         }
                       }
                     });
}

Network load_mpnet(Loader& load) {
  const std::string root = load.find_root({"", "mpnet."}, "embeddings");
  return load_encoder(load, {.root = root,
                             .names = {.query = "attention.attn.q",
                                       .key = "attention.attn.k",
                                       .value = "attention.attn.v",
                                       .output = "attention.attn.o",
                                       .attention_norm = "attention.LayerNorm"},
                             .distance_bias = load_mpnet_bias(load, root)});
}

void read_mpnet_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_encoder_outline(fields, config, 2);
}

void add_mpnet_head(const Fields& /*fields*/, checkpoint::ModelConfig& config) {
  add_encoder_head(config, "classifier.dense", VectorFunction::kTanh, "classifier.out_proj");
}

}  // namespace

Families mpnet_families() {
  return {{.headless = {"MPNetModel", "MPNetForMaskedLM"},
           .outline = read_mpnet_outline,
           .classifier = add_mpnet_head,
           .load = load_mpnet}};
}

}  // namespace relight::models
