#include "commands/replay/script.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "common/base/numeric.h"

namespace relight::replay {
namespace {

// Calls visit(entry, line, first) for each entry of the row's table, where `first` is the first
// line of that column that the row reads.
template <typename Visit>
void for_each_entry(const engine::CrashReport& report, const core::RowShape& row, Visit visit) {
  for (int32_t entry = 0, line = 0; entry < std::ssize(row.blocks); ++line) {
    for (const CacheGroup& group : report.cache.groups) {
      const int32_t first = group.first_line(row.first, report.worker.block_size);
      for (int32_t column = 0; column < group.columns; ++column) visit(entry++, line, first);
    }
  }
}

// Which positions of each block have been written. Blocks fill from their start.
class WrittenKv {
 public:
  explicit WrittenKv(const engine::CrashReport& report) : report_(report) {}

  // The position from which the row's sequence must run for all that the row reads to be there.
  int32_t stored_before(const core::RowShape& row) const {
    int32_t stored = row.first;
    for_each_entry(report_, row, [&](int32_t entry, int32_t line, int32_t first) {
      const int32_t slots = slots_of(row.blocks[entry]);
      if (line >= first && slots < block_size_)
        stored = std::min(stored, line * block_size_ + slots);
    });
    if (!row.state.empty() && slots_of(row.state.front()) == 0) return 0;
    return stored == row.first || report_.cache.only_grows() ? stored : 0;
  }

  // Up to its start, or to its end.
  void store(const core::RowShape& row, int32_t end) {
    for_each_entry(report_, row, [&](int32_t entry, int32_t line, int32_t first) {
      if (line >= first) write(row.blocks[entry], std::min(end - line * block_size_, block_size_));
    });
    for (const protocol::BlockId block : row.state) write(block, 1);
    for (const StateSave& save : row.saves) {
      if (save.position <= end) write(save.blocks.front(), 1);
    }
  }

 private:
  int32_t slots_of(protocol::BlockId block) const {
    const auto found = slots_.find(block);
    return found == slots_.end() ? 0 : found->second;
  }
  void write(protocol::BlockId block, int32_t slots) {
    slots_[block] = std::max(slots_[block], slots);
  }

  const engine::CrashReport& report_;
  const int32_t block_size_ = report_.worker.block_size;
  std::unordered_map<protocol::BlockId, int32_t> slots_;
};

std::vector<Token> synthetic_tokens(int32_t count, protocol::Slot slot, int32_t vocabulary) {
  std::vector<Token> tokens(count);
  uint64_t state = mix_bits(slot);
  for (Token& token : tokens) token = static_cast<Token>(mix_bits(++state) % vocabulary);
  return tokens;
}

// Every row brings a record of its own, so no plan depends on what an earlier one sampled.
void add_row(protocol::StepPlan& plan, const core::RowShape& shape, int32_t vocabulary) {
  const int32_t end = shape.first + shape.count;
  const int32_t length =
      shape.produces_output ? end - shape.drafts : std::max(end, shape.prompt_length);
  plan.records.push_back({.slot = shape.slot,
                          .tokens = synthetic_tokens(length, shape.slot, vocabulary),
                          .prompt_length = std::min(shape.prompt_length, length),
                          .sampling = {.temperature = shape.greedy ? 0.0F : 1.0F,
                                       .logprobs = shape.logprobs,
                                       .prompt_logprobs = shape.scores_prompt ? 0 : kNoLogprobs},
                          .output = shape.output,
                          .adapter = shape.adapter});
  plan.rows.push_back(
      {.slot = shape.slot,
       .first = shape.first,
       .count = shape.count,
       .new_blocks = shape.blocks,
       .draft = synthetic_tokens(shape.drafts, shape.slot, vocabulary),
       .produces_output = shape.produces_output,
       .scores_prompt = shape.scores_prompt,
       .grammar_mask = TokenMask(shape.masked ? ceil_div(vocabulary, 32) : 0, ~uint32_t{0}),
       .state = shape.state,
       .saves = shape.saves,
       .drafting = shape.drafting});
  protocol::Row& row = plan.rows.back();
  if (shape.masked) row.masks_after_guesses.assign(shape.drafts, row.grammar_mask);
}

// To the row that was just added. It looks at each of its views afresh, in made-up pixels, as far
// as the report's row had got with it.
void add_views(protocol::StepPlan& plan, const core::RowShape& shape,
               const protocol::TowerConfig& tower) {
  for (int32_t view = 0; view < std::ssize(shape.views); ++view) {
    const ViewPlace& place = shape.views[view];
    plan.records.back().views.push_back(
        {place, {static_cast<uint64_t>(shape.slot), static_cast<uint64_t>(view)}});
    const auto look = std::ranges::find(shape.looks, view, &core::LookShape::view);
    const bool is_read = place.overlaps(shape.first, shape.count);
    if (!is_read && look == shape.looks.end()) continue;
    std::vector<uint8_t> pixels(size_t{3} * place.tokens() * tower.pixels_per_token *
                                tower.pixels_per_token);
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<uint8_t>(mix_bits(i));
    plan.rows.back().looks.push_back(
        {view, 0, is_read ? tower.stages : look->end_stage, std::move(pixels)});
  }
}

protocol::StepPlan& add_plan(Script& script, bool allow_graphs) {
  return script.plans.emplace_back(protocol::StepPlan{
      .epoch = kEpoch, .id = script.plans.size() + 1, .allow_graphs = allow_graphs});
}

// What its windows have passed is no longer the reader's, so those lines take turns in its own.
std::vector<protocol::BlockId> table_to_fill(const engine::CrashReport& report,
                                             const core::RowShape& reader) {
  std::vector<protocol::BlockId> table = reader.blocks;
  const int32_t columns = report.cache.columns();
  for_each_entry(report, reader, [&](int32_t entry, int32_t line, int32_t first) {
    if (line >= first) return;
    const int64_t own_line = first + line % (std::ssize(table) / columns - first);
    table[entry] = table[own_line * columns + entry % columns];
  });
  return table;
}

void add_fills(Script& script, const engine::CrashReport& report, const core::RowShape& reader,
               int32_t stored) {
  const int32_t most = report.worker.max_num_batched_tokens;
  core::RowShape fill{.slot = reader.slot,
                      .first = stored,
                      .prompt_length = reader.first + 1,
                      .blocks = table_to_fill(report, reader),
                      .output = reader.output,
                      .adapter = reader.adapter};
  for (int32_t left = ceil_div(reader.first - stored, most); left > 0; --left) {
    fill.count = std::min(reader.first - fill.first, most);
    if (!reader.state.empty()) {
      // Its two states take turns, so that the last fill writes the one that it reads.
      fill.saves = {
          {fill.first + fill.count, left % 2 == 1 ? reader.state : reader.saves.back().blocks}};
    }
    add_row(add_plan(script, false), fill, report.vocabulary);
    fill.first += fill.count;
    if (!fill.saves.empty()) fill.state = fill.saves.back().blocks;
  }
}

}  // namespace

Result<engine::CrashReport> fit_to_cache(engine::CrashReport report, const CacheShape& shape) {
  if (report.blocks == 0 || report.cache == shape) return report;
  const int32_t columns = shape.columns();
  if (report.cache != CacheShape::plain() || shape.state_blocks > 0 ||
      int64_t{report.blocks} * columns > std::numeric_limits<int32_t>::max()) {
    return configuration_error("This is not the report's model: its KV cache has another shape.");
  }
  report.cache = shape;
  report.blocks *= columns;
  for (core::StepShape& step : report.steps) {
    for (core::RowShape& row : step.rows) {
      for (const protocol::BlockId block : std::exchange(row.blocks, {})) {
        for (int32_t i = 0; i < columns; ++i) row.blocks.push_back(block * columns + i);
      }
    }
  }
  return report;
}

Script write_script(const engine::CrashReport& report) {
  Script script;
  WrittenKv by_fills(report);
  WrittenKv by_anything(report);
  for (const core::StepShape& step : report.steps) {
    for (const core::RowShape& row : step.rows) {
      if (row.count == 0 || by_anything.stored_before(row) == row.first) continue;
      add_fills(script, report, row, by_fills.stored_before(row));
      by_fills.store(row, row.first);
      by_anything.store(row, row.first);
    }
    for (const core::RowShape& row : step.rows) {
      if (row.count > 0) by_anything.store(row, row.first + row.count);
    }
  }
  script.fills = script.plans.size();

  for (const core::StepShape& step : report.steps) {
    protocol::StepPlan& plan = add_plan(script, step.allow_graphs);
    plan.feeds_head = step.feeds_head;
    for (const core::RowShape& row : step.rows) {
      add_row(plan, row, report.vocabulary);
      add_views(plan, row, report.worker.tower);
    }
  }
  return script;
}

}  // namespace relight::replay
