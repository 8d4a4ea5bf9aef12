#include "worker/backend/cpu/operations/attention/paged_attention.h"

#include <array>
#include <cmath>
#include <numbers>

namespace relight::backend::cpu {
namespace {

constexpr int32_t kBundleQueries = AttentionPlan::kBundleQueries;
// With fewer bundles than this for each thread, their visits are shared out instead.
constexpr int64_t kBundlesPerThread = 8;
// Queries times tiles, when they are.
constexpr int64_t kSharedPartials = 8192;

constexpr float kLog2E = std::numbers::log2e_v<float>;

}  // namespace

Result<void> PagedAttender::allocate(const KvCache& cache) {
  cache_ = &cache;
  if (cache.layout().kv.empty()) return {};
  int32_t widest = 0;
  for (const CacheLayout::Kv& kv : cache.layout().kv) {
    widest = std::max(widest, head_shape_of(kv.shape).padded_size);
  }
  Memory& memory = context_.memory;
  const int64_t partial = partial_floats(widest);
  const int64_t array = kBundleQueries * partial;
  const int64_t each = 3 * array + int64_t{kBundleQueries} * kScoreFloats;
  float* next = TRY(memory.allocate<float>(each * context_.pool.threads()));
  for (int thread = 0; thread < context_.pool.threads(); ++thread, next += each) {
    scratch_.push_back(
        {reinterpret_cast<std::byte*>(next), next + array, next + 2 * array, next + 3 * array});
  }
  shared_partials_ =
      std::span(TRY(memory.allocate<float>(kSharedPartials * partial)), kSharedPartials * partial);
  return {};
}

void PagedAttender::prepare(const Batch& batch) {
  plan_.find_shared_tiles(batch.sequences, cache_->shape(), context_.config.block_size,
                          batch.is_draft);
}

Work PagedAttender::work_of(const Attention& attention) {
  const auto visible_from = [&](int32_t position) {
    return attention.window > 0 ? std::min(position + 1, attention.window) : position + 1;
  };
  double positions_read = 0;
  double pairs = 0;
  for (const SequenceSpan& span : context_.batch.sequences) {
    positions_read += visible_from(span.first_position) + span.count - 1;
    for (int32_t i = 0; i < span.count; ++i) pairs += visible_from(span.first_position + i);
  }
  const size_t value_bytes = context_.config.fp8_kv_cache ? 1 : size_of(context_.config.dtype);
  const double stored = attention.head_size * (attention.latent_size != 0 ? 1 : 2);
  const double multiplied = attention.head_size + attention.value_size();
  return {.bytes = positions_read * attention.kv_heads * stored * value_bytes,
          .operations = {{Encoding::kFloat, 2 * pairs * attention.heads * multiplied}}};
}

void PagedAttender::attend(Rows out, Rows qkv, const Attention& attention) {
  const Layer layer{out, qkv, attention};
  for (Scratch& scratch : scratch_) scratch.packed = -1;
  plan_.make(attention, /*shares_tiles=*/true);
  // Reading a prefix once is no gain if threads then stand idle.
  if (has_few_bundles(layer, 1) && !has_room_for_partials(layer)) {
    plan_.make(attention, /*shares_tiles=*/false);
  }
  if (context_.pool.threads() > 1 && has_few_bundles(layer, kBundlesPerThread) &&
      plan_.visits().size() > plan_.bundles().size() && has_room_for_partials(layer)) {
    attend_by_visit(layer);
  } else {
    attend_by_bundle(layer);
  }
}

bool PagedAttender::has_few_bundles(const Layer& layer, int64_t for_each_thread) const {
  return std::ssize(plan_.bundles()) * layer.heads.heads <
         for_each_thread * context_.pool.threads();
}

bool PagedAttender::has_room_for_partials(const Layer& layer) const {
  return plan_.partials() * layer.heads.heads * layer.partial_size <= std::ssize(shared_partials_);
}

void PagedAttender::attend_by_bundle(const Layer& layer) {
  const int64_t bundles = std::ssize(plan_.bundles());
  context_.for_each(bundles * layer.heads.heads, [&](int64_t item, int thread) {
    const auto kv_head = static_cast<int32_t>(item / bundles);
    const Bundle& bundle = plan_.bundles()[item % bundles];
    Scratch& scratch = scratch_[thread];
    attend_tile(layer, kv_head, bundle.first_visit, scratch, scratch.totals);
    for (int32_t i = bundle.first_visit + 1; i < bundle.end_visit; ++i) {
      const Visit& visit = plan_.visits()[i];
      attend_tile(layer, kv_head, i, scratch, scratch.partials);
      kernels().merge(scratch.totals + visit.first * layer.partial_size, scratch.partials,
                      visit.count, layer.heads.value_size());
    }
    write_out(layer, kv_head, bundle, scratch.totals);
  });
}

void PagedAttender::attend_by_visit(const Layer& layer) {
  const auto partials_of = [&](int32_t kv_head, int64_t visit) {
    const int64_t index = kv_head * plan_.partials() + plan_.visits()[visit].first_partial;
    return &shared_partials_[index * layer.partial_size];
  };
  const int64_t visits = std::ssize(plan_.visits());
  context_.for_each(visits * layer.heads.heads, [&](int64_t item, int thread) {
    const auto kv_head = static_cast<int32_t>(item / visits);
    attend_tile(layer, kv_head, item % visits, scratch_[thread],
                partials_of(kv_head, item % visits));
  });
  const int64_t bundles = std::ssize(plan_.bundles());
  const int64_t values = plan_.partials() / bundles * layer.heads.size;
  context_.for_rows(bundles * layer.heads.heads, values, [&](int64_t item) {
    const auto kv_head = static_cast<int32_t>(item / bundles);
    const Bundle& bundle = plan_.bundles()[item % bundles];
    float* totals = partials_of(kv_head, bundle.first_visit);
    for (int32_t i = bundle.first_visit + 1; i < bundle.end_visit; ++i) {
      const Visit& visit = plan_.visits()[i];
      kernels().merge(totals + visit.first * layer.partial_size, partials_of(kv_head, i),
                      visit.count, layer.heads.value_size());
    }
    write_out(layer, kv_head, bundle, totals);
  });
}

// Every factor of a score is folded into the query.
void PagedAttender::pack_queries(const Layer& layer, int32_t kv_head, int32_t bundle,
                                 Scratch& scratch) const {
  const int64_t index = kv_head * std::ssize(plan_.bundles()) + bundle;
  if (std::exchange(scratch.packed, index) == index) return;
  const Attention& attention = layer.attention;
  float factor = attention.scale * (attention.softcap == 0 ? kLog2E : 1 / attention.softcap);
  if (cache_->format() == Format::kFp8) factor *= attention.key_scale * kFp8ReadScale;
  const auto queries = plan_.queries_of(plan_.bundles()[bundle]);
  for (size_t i = 0; i < queries.size(); ++i) {
    kernels().pack_query(layer.query_of(kv_head, queries[i]), attention.head_size, factor,
                         scratch.queries + i * kQueryBlockBytes, queries.size() * kQueryBlockBytes);
  }
}

// Those of its tile that any of its queries sees.
KeyRange PagedAttender::keys_of(const Visit& visit) const {
  const auto queries = plan_.queries_of(visit);
  return {std::max(queries.front().keys.begin, visit.tile * kKeyTile),
          std::min(queries.back().keys.end, (visit.tile + 1) * kKeyTile)};
}

// The last that the visit reads stands in for those after it.
TilePages PagedAttender::pages_of(const Layer& layer, int32_t kv_head, const Visit& visit,
                                  int32_t first_key) const {
  const std::span<const int32_t> blocks = context_.batch.sequences[visit.sequence].blocks;
  const int32_t end = keys_of(visit).end;
  const size_t head_offset = kv_head * layer.heads.page_bytes(cache_->format());
  TilePages pages;
  for (int32_t i = 0, key = first_key; i < std::ssize(pages); ++i, key += kPageSlots) {
    pages[i] = key < end ? cache_->page(blocks, layer.attention.kv_layer, key) + head_offset
                         : pages[i - 1];
  }
  return pages;
}

void PagedAttender::attend_tile(const Layer& layer, int32_t kv_head, int64_t visit_index,
                                Scratch& scratch, float* partials) const {
  const Visit& visit = plan_.visits()[visit_index];
  const Bundle& bundle = plan_.bundles()[visit.bundle];
  pack_queries(layer, kv_head, visit.bundle, scratch);
  const int32_t first_key = visit.tile * kKeyTile;
  std::array<KeyRange, kBundleQueries> visible;
  std::ranges::transform(plan_.queries_of(visit), visible.begin(), [&](const auto& query) {
    return KeyRange{std::clamp(query.keys.begin - first_key, 0, kKeyTile),
                    std::clamp(query.keys.end - first_key, 0, kKeyTile)};
  });

  const bool ends_head = visit_index + 1 == std::ssize(plan_.visits());
  const bool ends_job = ends_head && kv_head + 1 == layer.heads.heads;
  const Visit& next = ends_job ? visit : plan_.visits()[ends_head ? 0 : visit_index + 1];
  const int32_t next_head = kv_head + (ends_head && !ends_job ? 1 : 0);
  // A prompt's rows are far from the cache. These are written and read as soon as the bundle ends.
  std::array<std::array<const float*, 2>, kBundleQueries> heads_ahead;
  const bool fetches_heads =
      visit_index + 1 == bundle.end_visit && visit.count >= kBundleQueries / 2;
  if (fetches_heads) {
    const auto written = plan_.queries_of(visit);
    const auto read = plan_.queries_of(next);
    for (size_t i = 0; i < written.size(); ++i) {
      heads_ahead[i] = {layer.out_of(kv_head, written[i]),
                        layer.query_of(next_head, read[std::min(i, read.size() - 1)])};
    }
  }
  kernels().attend({.queries = scratch.queries + visit.first * kQueryBlockBytes,
                    .query_stride = bundle.count * kQueryBlockBytes,
                    .visible = visible.data(),
                    .count = visit.count,
                    .shape = layer.heads,
                    .softcap = layer.attention.softcap * kLog2E,
                    .pages = pages_of(layer, kv_head, visit, first_key),
                    .next_pages = pages_of(layer, next_head, next,
                                           keys_of(next).begin / kPageSlots * kPageSlots),
                    .heads_ahead = fetches_heads ? heads_ahead.data() : nullptr,
                    .partials = partials,
                    .scores = scratch.scores});
}

void PagedAttender::write_out(const Layer& layer, int32_t kv_head, const Bundle& bundle,
                              const float* totals) const {
  const Attention& attention = layer.attention;
  const RowKernels& rows = context_.kernels.rows;
  const int64_t size = attention.value_size();
  const float scale = cache_->format() == Format::kFp8 ? attention.value_scale * kFp8ReadScale : 1;
  for (const AttentionPlan::Query& query : plan_.queries_of(bundle)) {
    const int32_t head = kv_head * layer.group + query.head;
    auto [max_score, weight] =
        *reinterpret_cast<const PartialTotals*>(totals + layer.heads.value_size());
    if (attention.sinks) weight += std::exp2(attention.sinks.data[head] * kLog2E - max_score);
    float* out = layer.out_of(kv_head, query);
    rows.scale_and_cap(out, totals, scale / weight, 0, size);
    if (attention.gated) rows.gate(out, layer.qkv[query.row] + attention.gate_at(head), size);
    totals += layer.partial_size;
  }
}

}  // namespace relight::backend::cpu
