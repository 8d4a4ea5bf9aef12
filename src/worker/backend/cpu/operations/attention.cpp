#include "worker/backend/cpu/operations/attention.h"

#include <array>
#include <cmath>
#include <numbers>

#include "worker/backend/cpu/stopwatch.h"
#include "worker/backend/cpu/storage/packed_matrix.h"

namespace relight::backend::cpu {
namespace {

// The queries that share one reading of a tile of keys.
constexpr int32_t kBundleQueries = 96;
// With fewer bundles than this for each thread, their tiles are shared out instead.
constexpr int64_t kBundlesPerThread = 4;
// Queries times tiles, when they are.
constexpr int64_t kSharedPartials = 8192;

constexpr float kLog2E = std::numbers::log2e_v<float>;

}  // namespace

Result<void> Attender::allocate(const KvCache& cache) {
  cache_ = &cache;
  const CacheLayout& layout = cache.layout();
  int32_t widest = 0;
  for (const CacheLayout::Kv& kv : layout.kv) {
    widest = std::max(widest, head_shape_of(kv.shape).padded_size);
  }
  Memory& memory = context_.memory;
  const int64_t partial = partial_floats(widest);
  const int64_t array = kBundleQueries * partial;
  const int64_t each = 3 * array + int64_t{kKeyTile} * widest;
  float* next = TRY(memory.allocate<float>(each * context_.pool.threads()));
  for (int thread = 0; thread < context_.pool.threads(); ++thread, next += each) {
    scratch_.push_back({reinterpret_cast<std::byte*>(next), next + array, next + 2 * array,
                        reinterpret_cast<std::byte*>(next + 3 * array)});
  }
  shared_partials_ =
      std::span(TRY(memory.allocate<float>(kSharedPartials * partial)), kSharedPartials * partial);
  if (layout.encoder) TRY(encoder_.allocate(*layout.encoder));
  return {};
}

void Attender::prepare(const Batch& batch) { sequences_ = batch.sequences; }

void Attender::rope_and_store_kv(Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.profile, "rope_and_store_kv");
  rope_and_store(qkv, attention, /*stores=*/true);
}

void Attender::paged_attention(Activations out, Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.profile, "paged_attention", [&] { return work_of(attention); });
  attend({out, qkv, attention, cache_->format()});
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

Work Attender::work_of(const Attention& attention) const {
  const auto visible_from = [&](int32_t position) {
    return attention.window > 0 ? std::min(position + 1, attention.window) : position + 1;
  };
  double positions_read = 0;
  double pairs = 0;
  for (const SequenceSpan& span : sequences_) {
    positions_read += visible_from(span.first_position) + span.count - 1;
    for (int32_t i = 0; i < span.count; ++i) pairs += visible_from(span.first_position + i);
  }
  const size_t value_bytes = context_.config.fp8_kv_cache ? 1 : size_of(context_.config.dtype);
  const double stored = attention.head_size * (attention.latent_size != 0 ? 1 : 2);
  const double multiplied = attention.head_size + attention.value_size();
  return {.bytes = positions_read * attention.kv_heads * stored * value_bytes,
          .operations = {{Encoding::kFloat, 2 * pairs * attention.heads * multiplied}}};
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
    const auto normalize_and_rotate = [&](float* head, const Norm& norm) {
      if (!attention.norms_span_heads) normalize(head, norm);
      if (rope.dimensions == 0) return;
      kernels.rotate(head, rope.table.data + int64_t{position} * rope.dimensions, rope);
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

void Attender::attend(const Layer& layer) {
  list_bundles(layer);
  if (list_pieces(layer)) {
    attend_by_piece(layer);
  } else {
    attend_by_bundle(layer);
  }
}

void Attender::list_bundles(const Layer& layer) {
  bundles_.clear();
  for (int32_t sequence = 0; sequence < std::ssize(sequences_); ++sequence) {
    const int32_t queries = sequences_[sequence].count * layer.group();
    for (int32_t kv_head = 0; kv_head < layer.heads.heads; ++kv_head) {
      // Later queries see more keys, and what is left for the end of a job should be small.
      for (int32_t end = queries; end > 0; end -= kBundleQueries) {
        const int32_t count = std::min(end, kBundleQueries);
        Bundle bundle{sequence, kv_head, end - count, count, {}};
        bundle.tiles = {visible_keys(layer, bundle, 0).begin / kKeyTile,
                        ceil_div(visible_keys(layer, bundle, count - 1).end, kKeyTile)};
        bundles_.push_back(bundle);
      }
    }
  }
}

// Returns whether there are few enough bundles, with enough tiles, to make that worth while.
bool Attender::list_pieces(const Layer& layer) {
  const int threads = context_.pool.threads();
  if (threads == 1 || std::ssize(bundles_) >= kBundlesPerThread * threads) return false;
  pieces_.clear();
  std::span<float> free = shared_partials_;
  for (int32_t i = 0; i < std::ssize(bundles_); ++i) {
    const size_t floats = bundles_[i].count * layer.partial_size();
    for (int32_t tile = bundles_[i].tiles.begin; tile < bundles_[i].tiles.end; ++tile) {
      if (floats > free.size()) return false;
      pieces_.push_back({i, tile, std::exchange(free, free.subspan(floats)).data()});
    }
  }
  return pieces_.size() > bundles_.size();
}

void Attender::attend_by_bundle(const Layer& layer) {
  context_.for_each(std::ssize(bundles_), [&](int64_t item, int thread) {
    const Bundle& bundle = bundles_[item];
    const Scratch& scratch = scratch_[thread];
    pack_queries(layer, bundle, scratch.queries);
    attend_tile(layer, item, bundle.tiles.begin, scratch, scratch.totals);
    for (int32_t tile = bundle.tiles.begin + 1; tile < bundle.tiles.end; ++tile) {
      attend_tile(layer, item, tile, scratch, scratch.partials);
      merge(layer, bundle, scratch.totals, scratch.partials);
    }
    write_out(layer, bundle, scratch.totals);
  });
}

void Attender::attend_by_piece(const Layer& layer) {
  context_.for_each(std::ssize(pieces_), [&](int64_t item, int thread) {
    const Piece& piece = pieces_[item];
    pack_queries(layer, bundles_[piece.bundle], scratch_[thread].queries);
    attend_tile(layer, piece.bundle, piece.tile, scratch_[thread], piece.partials);
  });
  const int64_t values =
      std::ssize(pieces_) / std::ssize(bundles_) * bundles_[0].count * layer.heads.size;
  context_.for_rows(std::ssize(bundles_), values, [&](int64_t index) {
    const auto pieces = std::ranges::equal_range(pieces_, index, {}, &Piece::bundle);
    float* totals = pieces.front().partials;
    for (const Piece& piece : pieces.next()) merge(layer, bundles_[index], totals, piece.partials);
    write_out(layer, bundles_[index], totals);
  });
}

KeyRange Attender::visible_keys(const Layer& layer, const Bundle& bundle, int32_t query) const {
  const SequenceSpan& sequence = sequences_[bundle.sequence];
  const int32_t end = sequence.first_position + (bundle.first_query + query) / layer.group() + 1;
  const int32_t window = layer.attention.window;
  return {window == 0 ? 0 : std::max(end - window, 0), end};
}

Attender::Query Attender::query_of(const Layer& layer, const Bundle& bundle, int32_t query) const {
  const int32_t index = bundle.first_query + query;
  return {.row = sequences_[bundle.sequence].first_row + index / layer.group(),
          .head = bundle.kv_head * layer.group() + index % layer.group()};
}

std::byte* Attender::page(const Layer& layer, int32_t sequence, int32_t position) const {
  return cache_->page(sequences_[sequence].blocks, layer.attention.kv_layer, position);
}

// Every factor of a score is folded into the query.
void Attender::pack_queries(const Layer& layer, const Bundle& bundle, std::byte* queries) const {
  const Attention& attention = layer.attention;
  float factor = attention.scale * (attention.softcap == 0 ? kLog2E : 1 / attention.softcap);
  if (layer.format == Format::kFp8) factor *= attention.key_scale * kFp8ReadScale;
  for (int32_t i = 0; i < bundle.count; ++i) {
    const auto [row, head] = query_of(layer, bundle, i);
    context_.kernels.attention[static_cast<int>(layer.format)].pack_query(
        layer.qkv[row] + attention.query_at(head), attention.head_size, factor,
        queries + i * kQueryBlockBytes, bundle.count * kQueryBlockBytes);
  }
}

TilePages Attender::pages_of(const Layer& layer, const Bundle& bundle, int32_t tile) const {
  const int32_t end = visible_keys(layer, bundle, bundle.count - 1).end;
  const size_t head_offset = bundle.kv_head * layer.heads.page_bytes(layer.format);
  TilePages pages;
  for (int32_t i = 0, key = tile * kKeyTile; i < std::ssize(pages); ++i, key += kPageSlots) {
    pages[i] = key < end ? page(layer, bundle.sequence, key) + head_offset : pages[i - 1];
  }
  return pages;
}

void Attender::attend_tile(const Layer& layer, int64_t bundle_index, int32_t tile,
                           const Scratch& scratch, float* partials) const {
  const Bundle& bundle = bundles_[bundle_index];
  const Bundle& following = bundles_[std::min(bundle_index + 1, std::ssize(bundles_) - 1)];
  const int32_t first_key = tile * kKeyTile;
  std::array<KeyRange, kBundleQueries> visible;
  for (int32_t i = 0; i < bundle.count; ++i) {
    const KeyRange keys = visible_keys(layer, bundle, i);
    visible[i] = {std::clamp(keys.begin - first_key, 0, kKeyTile),
                  std::clamp(keys.end - first_key, 0, kKeyTile)};
  }
  context_.kernels.attention[static_cast<int>(layer.format)].attend(
      {.queries = scratch.queries,
       .visible = visible.data(),
       .count = bundle.count,
       .shape = layer.heads,
       .softcap = layer.attention.softcap * kLog2E,
       .pages = pages_of(layer, bundle, tile),
       .next_pages = tile + 1 < bundle.tiles.end
                         ? pages_of(layer, bundle, tile + 1)
                         : pages_of(layer, following, following.tiles.begin),
       .partials = partials,
       .unfolded = scratch.unfolded});
}

void Attender::merge(const Layer& layer, const Bundle& bundle, float* totals,
                     const float* partials) const {
  const int64_t floats = layer.partial_size();
  for (int32_t i = 0; i < bundle.count; ++i) {
    context_.kernels.attention[static_cast<int>(layer.format)].merge(
        totals + i * floats, partials + i * floats, layer.heads.value_size());
  }
}

void Attender::write_out(const Layer& layer, const Bundle& bundle, const float* totals) const {
  const Attention& attention = layer.attention;
  const RowKernels& kernels = context_.kernels.rows;
  const int64_t size = attention.value_size();
  const float scale = layer.format == Format::kFp8 ? attention.value_scale * kFp8ReadScale : 1;
  for (int32_t i = 0; i < bundle.count; ++i, totals += layer.partial_size()) {
    const auto [row, head] = query_of(layer, bundle, i);
    auto [max_score, weight] =
        *reinterpret_cast<const PartialTotals*>(totals + layer.heads.value_size());
    if (attention.sinks) weight += std::exp2(attention.sinks.data[head] * kLog2E - max_score);
    float* out = layer.out[row] + head * size;
    kernels.scale_and_cap(out, totals, scale / weight, 0, size);
    if (attention.gated) {
      kernels.gate(out, layer.qkv[row] + attention.gate_at(head), size);
    }
  }
}

}  // namespace relight::backend::cpu
