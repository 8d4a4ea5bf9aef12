#include "commands/replay/script.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "common/base/numeric.h"

namespace relight::replay {
namespace {

// Which token slots of the KV cache have been written. Blocks fill from their start.
class WrittenKv {
 public:
  explicit WrittenKv(int32_t block_size) : block_size_(block_size) {}

  // How many of the positions that the row reads are there, counting from 0.
  int32_t stored_before(const core::RowShape& row) const {
    int32_t stored = 0;
    for (protocol::BlockId block : row.blocks) {
      const auto found = slots_.find(block);
      const int32_t slots = found == slots_.end() ? 0 : found->second;
      stored += slots;
      if (slots < block_size_) break;
    }
    return std::min(stored, row.first);
  }

  void store(const core::RowShape& row, int32_t end) {
    for (protocol::BlockId block : row.blocks) {
      slots_[block] = std::max(slots_[block], std::min(end, block_size_));
      end -= block_size_;
    }
  }

 private:
  int32_t block_size_;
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
       .grammar_mask = TokenMask(shape.masked ? ceil_div(vocabulary, 32) : 0, ~uint32_t{0})});
}

protocol::StepPlan& add_plan(Script& script, bool allow_graphs) {
  return script.plans.emplace_back(protocol::StepPlan{
      .epoch = kEpoch, .id = script.plans.size() + 1, .allow_graphs = allow_graphs});
}

void add_fills(Script& script, const engine::CrashReport& report, const core::RowShape& reader,
               int32_t stored) {
  while (stored < reader.first) {
    const int32_t count = std::min(reader.first - stored, report.worker.max_num_batched_tokens);
    add_row(add_plan(script, false),
            {.slot = reader.slot,
             .first = stored,
             .count = count,
             .prompt_length = reader.first + 1,
             .blocks = reader.blocks,
             .output = reader.output,
             .adapter = reader.adapter},
            report.vocabulary);
    stored += count;
  }
}

}  // namespace

Script write_script(const engine::CrashReport& report) {
  Script script;
  WrittenKv by_fills(report.worker.block_size);
  WrittenKv by_anything(report.worker.block_size);
  for (const core::StepShape& step : report.steps) {
    for (const core::RowShape& row : step.rows) {
      if (by_anything.stored_before(row) == row.first) continue;
      add_fills(script, report, row, by_fills.stored_before(row));
      by_fills.store(row, row.first);
      by_anything.store(row, row.first);
    }
    for (const core::RowShape& row : step.rows) by_anything.store(row, row.first + row.count);
  }
  script.fills = script.plans.size();

  for (const core::StepShape& step : report.steps) {
    protocol::StepPlan& plan = add_plan(script, step.allow_graphs);
    for (const core::RowShape& row : step.rows) add_row(plan, row, report.vocabulary);
  }
  return script;
}

}  // namespace relight::replay
