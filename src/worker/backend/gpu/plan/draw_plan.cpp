#include "worker/backend/gpu/plan/draw_plan.h"

#include <algorithm>
#include <tuple>

namespace relight::backend::gpu {
namespace {

// Enough rows that the head's product is not bound by reading its weights.
constexpr int32_t kSliceDraws = 256;
constexpr size_t kPadding = 6 * Packet::kAlignment;

std::span<const uint32_t> within(std::span<const uint32_t> mask, int32_t vocabulary) {
  return mask.first(std::min<size_t>(mask.size(), ceil_div(vocabulary, 32)));
}

size_t draw_bytes(size_t mask_words, size_t edits) {
  return 2 * sizeof(int32_t) + sizeof(Tile) + sizeof(DrawTask) + mask_words * sizeof(uint32_t) +
         edits * sizeof(LogitEdit);
}

size_t draw_bytes(const Draw& draw, int32_t vocabulary) {
  return draw_bytes(
      within(draw.grammar_mask, vocabulary).size() + within(draw.allowed_mask, vocabulary).size(),
      draw.edits.size());
}

template <typename T>
Extent append(std::vector<T>& all, std::span<const T> more) {
  const Extent extent{static_cast<int32_t>(all.size()), static_cast<int32_t>(more.size())};
  all.insert(all.end(), more.begin(), more.end());
  return extent;
}

DrawTask make_task(const Draw& draw, int32_t vocabulary) {
  DrawTask task{.scored_token = draw.scored_token,
                .logprobs = std::min(draw.logprobs, vocabulary),
                .uniform = draw.uniform};
  if (draw.scored_token != kNoToken) return task;
  task.slot = draw.slot;
  task.temperature = draw.params->temperature;
  task.top_p = draw.params->top_p;
  task.top_k = draw.params->top_k;
  task.min_p = draw.params->min_p;
  task.presence_penalty = draw.params->presence_penalty;
  task.frequency_penalty = draw.params->frequency_penalty;
  task.repetition_penalty = draw.params->repetition_penalty;
  return task;
}

void add_slice(DrawPlan& plan, std::span<const Draw> draws, int32_t vocabulary,
               std::span<const int32_t> adapter_of_row) {
  DrawSlice slice{.first = plan.draws(), .count = static_cast<int32_t>(draws.size())};
  std::vector<int32_t> rows;
  std::vector<int32_t> adapters;
  std::vector<DrawTask> tasks;
  std::vector<uint32_t> masks;
  std::vector<LogitEdit> edits;
  for (const Draw& draw : draws) {
    DrawTask task = make_task(draw, vocabulary);
    task.first_top = plan.top_starts.back();
    task.grammar_mask = append(masks, within(draw.grammar_mask, vocabulary));
    task.allowed_mask = append(masks, within(draw.allowed_mask, vocabulary));
    task.edits = append(edits, draw.edits);
    // A slice's draws run at once, so of a slot's samples only the last is remembered.
    if (!tasks.empty() && tasks.back().slot == task.slot) tasks.back().slot = -1;
    plan.top_starts.push_back(task.first_top + std::max(task.logprobs, 0));
    rows.push_back(draw.row);
    if (!adapter_of_row.empty()) adapters.push_back(adapter_of_row[draw.row]);
    tasks.push_back(task);
  }
  slice.rows = slice.packet.add(rows);
  slice.tasks = slice.packet.add(tasks);
  slice.masks = slice.packet.add(masks);
  slice.edits = slice.packet.add(edits);
  slice.adapter_tiles = place_adapter_tiles(slice.packet, adapters);
  plan.slices.push_back(std::move(slice));
}

}  // namespace

DrawLimits draw_limits(int32_t vocabulary, int32_t max_rows) {
  const int32_t draws = std::min(kSliceDraws, max_rows);
  const size_t masks = size_t{2} * ceil_div(vocabulary, 32);
  return {vocabulary, draws, kPadding + draws * draw_bytes(masks, 0) + draw_bytes(0, vocabulary)};
}

DrawPlan plan_draws(std::span<const Draw> draws, const DrawLimits& limits,
                    std::span<const int32_t> adapter_of_row) {
  DrawPlan plan;
  while (!draws.empty()) {
    size_t count = 1;
    size_t bytes = kPadding + draw_bytes(draws[0], limits.vocabulary);
    for (; count < std::min<size_t>(draws.size(), limits.slice_draws); ++count) {
      bytes += draw_bytes(draws[count], limits.vocabulary);
      if (bytes > limits.slice_bytes) break;
    }
    add_slice(plan, draws.first(count), limits.vocabulary, adapter_of_row);
    draws = draws.subspan(count);
  }
  return plan;
}

std::vector<Drawn> read_draws(const DrawPlan& plan, const DrawResult* results,
                              const TokenLogprob* tops) {
  std::vector<Drawn> drawn(plan.draws());
  for (size_t i = 0; i < drawn.size(); ++i) {
    drawn[i].finite = results[i].finite != 0;
    ScoredToken& scored = drawn[i].scored;
    scored = {results[i].token, results[i].logprob, results[i].rank};
    if (!drawn[i].finite) continue;
    scored.top.assign(tops + plan.top_starts[i], tops + plan.top_starts[i + 1]);
    std::ranges::sort(scored.top, [](const TokenLogprob& a, const TokenLogprob& b) {
      return std::tie(b.logprob, a.token) < std::tie(a.logprob, b.token);
    });
  }
  return drawn;
}

}  // namespace relight::backend::gpu
