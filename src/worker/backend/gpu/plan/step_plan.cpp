#include "worker/backend/gpu/plan/step_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace relight::backend::gpu {
namespace {

std::optional<GraphKey> choose_graph(const Batch& batch, const StepLimits& limits) {
  const auto decodes = [](const SequenceSpan& span) {
    return span.count <= kMaxDecodeSpan && !span.pooled;
  };
  const int32_t rows = graph_rows(batch.tokens.size(), limits.max_rows);
  if (!limits.graphs || !batch.allow_graphs || rows == 0 ||
      !std::ranges::all_of(batch.sequences, decodes)) {
    return std::nullopt;
  }
  return GraphKey{rows, std::ranges::any_of(batch.sequences, &SequenceSpan::adapter),
                  batch.is_draft};
}

void place_rows(StepPlan& plan, const Batch& batch) {
  std::vector<int32_t> tokens(plan.rows);
  std::vector<int32_t> positions(plan.rows);
  std::vector<int32_t> remaining(plan.rows);
  for (const SequenceSpan& span : batch.sequences) {
    for (int32_t i = 0; i < span.count; ++i) {
      const int32_t row = span.first_row + i;
      tokens[row] = batch.tokens[row] == kNoToken ? ~span.slot : batch.tokens[row];
      positions[row] = span.first_position + i;
      remaining[row] = span.count - i;
    }
  }
  std::vector<int32_t> row_numbers(plan.rows);
  std::iota(row_numbers.begin(), row_numbers.end(), 0);

  plan.tokens = plan.packet.add(tokens);
  plan.positions = plan.packet.add(positions);
  plan.remaining = plan.packet.add(remaining);
  plan.row_numbers = plan.packet.add(row_numbers);
  plan.live_count = plan.packet.add<int32_t>({plan.live_rows});
}

void place_views(StepPlan& plan, const Batch& batch) {
  std::vector<int32_t> coordinates(size_t{3} * plan.rows);
  std::vector<int32_t> ends(plan.rows);
  for (const SequenceSpan& span : batch.sequences) {
    for (int32_t i = 0; i < span.count; ++i) {
      const size_t row = span.first_row + i;
      std::ranges::copy(coordinates_of(span.views, span.first_position + i), &coordinates[3 * row]);
      const ViewSpan* view = view_at(span.views, span.first_position + i);
      if (view == nullptr) continue;
      ends[row] = view->place.end();
      plan.has_view_rows = true;
    }
  }
  plan.coordinates = plan.packet.add(coordinates);
  plan.view_ends = plan.packet.add(ends);
}

// Returns the pages, which go last because their number varies.
std::vector<int32_t> place_tables(StepPlan& plan, const Batch& batch, const StepLimits& limits) {
  const size_t columns = limits.cache.columns();
  std::vector<int32_t> starts(columns * (plan.rows + 1));
  std::vector<int32_t> pages;
  size_t column = 0;
  for (const CacheGroup& group : limits.cache.groups) {
    for (const size_t end = column + group.columns; column < end; ++column) {
      int32_t* column_starts = &starts[column * (plan.rows + 1)];
      for (const SequenceSpan& span : batch.sequences) {
        std::fill_n(column_starts + span.first_row, span.count, pages.size());
        const size_t passed = group.first_line(span.first_position, limits.block_size);
        const size_t used = ceil_div(span.first_position + span.count, limits.block_size);
        pages.insert(pages.end(), passed, limits.zero_block);
        for (size_t line = passed; line < std::min(used, span.blocks.size() / columns); ++line) {
          pages.push_back(span.blocks[line * columns + column]);
        }
      }
      column_starts[plan.rows] = pages.size();
    }
  }
  plan.page_starts = plan.packet.add(starts);
  return pages;
}

void place_states(StepPlan& plan, const Batch& batch, const StepLimits& limits,
                  std::vector<int32_t>& lists) {
  plan.state_blocks = limits.cache.state_blocks;
  if (plan.state_blocks == 0) return;
  std::vector<StateSpan> spans;
  for (const SequenceSpan& span : batch.sequences) {
    spans.push_back({.first_row = span.first_row,
                     .count = span.count,
                     .first_position = span.first_position,
                     .saves = static_cast<int32_t>(span.saves.size()),
                     .list = static_cast<int32_t>(lists.size())});
    lists.insert(lists.end(), span.state.begin(), span.state.end());
    lists.resize(spans.back().list + plan.state_blocks);
    for (const StateSave& save : span.saves) {
      lists.push_back(save.position - span.first_position);
      lists.insert(lists.end(), save.blocks.begin(), save.blocks.end());
    }
  }
  if (plan.graph) spans.resize(std::min(plan.rows, limits.max_sequences));
  plan.state_spans = plan.packet.add(spans);
  plan.state_span_count = spans.size();
}

void place_adapters(StepPlan& plan, const Batch& batch, const std::map<int32_t, int32_t>& indices) {
  plan.adapter_of_row.assign(plan.rows, -1);
  for (const SequenceSpan& span : batch.sequences) {
    const auto found = indices.find(span.adapter);
    if (found == indices.end()) continue;
    std::fill_n(plan.adapter_of_row.begin() + span.first_row, span.count, found->second);
  }
  plan.adapters = plan.packet.add(plan.adapter_of_row);
  plan.adapter_tiles = place_adapter_tiles(plan.packet, plan.adapter_of_row,
                                           plan.graph && plan.graph->adapters ? indices.size() : 0);
}

void place_pooled(StepPlan& plan, const Batch& batch) {
  for (const SequenceSpan& span : batch.sequences) {
    if (span.pooled) plan.pooled_spans.push_back({span.first_row, span.count});
    const int32_t before = std::max(span.second_segment - span.first_position, 0);
    if (span.second_segment == 0 || before >= span.count) continue;
    plan.second_segments.push_back({span.first_row + before, span.count - before});
  }
  plan.pooled = plan.packet.add(plan.pooled_spans);
}

}  // namespace

int32_t graph_rows(int32_t rows, int32_t max_rows) {
  if (rows > kMaxGraphRows) return 0;
  const int32_t padded =
      rows <= 8 ? std::bit_ceil<uint32_t>(rows) : round_up(rows, rows <= 128 ? 8 : 16);
  return std::min(padded, max_rows);
}

StepPlan plan_step(const Batch& batch, const StepLimits& limits,
                   const std::map<int32_t, int32_t>& adapter_indices,
                   FunctionRef<void(StepPlan&)> place_more) {
  StepPlan plan;
  plan.live_rows = batch.tokens.size();
  if (plan.live_rows > 0) plan.graph = choose_graph(batch, limits);
  plan.rows = plan.graph ? plan.graph->rows : plan.live_rows;
  place_rows(plan, batch);
  place_views(plan, batch);
  std::vector<int32_t> pages = place_tables(plan, batch, limits);
  place_states(plan, batch, limits, pages);
  place_more(plan);
  place_adapters(plan, batch, adapter_indices);
  place_pooled(plan, batch);
  plan.pages = plan.packet.add(pages);
  return plan;
}

size_t max_step_packet_bytes(const StepLimits& limits) {
  constexpr size_t kArrays = 14;
  constexpr size_t kWordsPerRow = 11;
  const size_t rows = limits.max_rows + 1;
  const size_t sequences = limits.max_sequences;
  const size_t tables = limits.cache.columns() * (rows + sequences * limits.max_pages);
  const size_t states = sequences * (1 + kMaxStateSaves) * (1 + limits.cache.state_blocks);
  return (rows * kWordsPerRow + tables + states) * sizeof(int32_t) + rows * sizeof(Tile) +
         sequences * (sizeof(PooledSpan) + sizeof(StateSpan)) + kArrays * Packet::kAlignment;
}

}  // namespace relight::backend::gpu
