#include "worker/models/towers/tower_layer.h"

#include <cmath>

#include "worker/models/family.h"

namespace relight::models {

void TowerLayer::forward(const Operations& ops, const TowerBuffers& buffers) const {
  const auto& [stream, hidden, narrow, wide] = buffers;
  const Activations rows_of_qkv = resized(wide, attention.row_width());
  const Activations heads = resized(narrow, stream.width);
  ops.rows.norm_into(hidden, stream, before_attention);
  ops.products.linear(rows_of_qkv, hidden, *qkv, Activation::kNone);
  ops.attention.encoder_attention(heads, rows_of_qkv, attention);
  ops.products.linear(hidden, heads, *output, Activation::kNone);

  ops.rows.add_norm(hidden, stream, before_mlp, {});
  ops.products.linear(resized(wide, mlp_width), hidden, *up, activation);
  ops.products.linear(hidden, resized(wide, mlp_width), *down, Activation::kNone);
  ops.rows.add(stream, hidden, 1);
}

backend::Attention read_tower_attention(TowerLoader& load, std::string_view heads_key,
                                        int32_t default_heads) {
  const int32_t width = load.shape().patch_width;
  const int32_t heads = load.fields().integer(heads_key, 1, kMostHeads, default_heads);
  if (width % heads != 0) load.fields().reject(heads_key, "it must divide the hidden size");
  const backend::Attention attention{.heads = heads,
                                     .kv_heads = heads,
                                     .head_size = width / heads,
                                     .scale = std::sqrt(static_cast<float>(heads) / width)};
  load.note_attention(attention);
  return attention;
}

}  // namespace relight::models
