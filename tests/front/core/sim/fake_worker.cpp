#include "tests/front/core/sim/fake_worker.h"

#include <algorithm>
#include <set>
#include <span>

#include "common/protocol/cache_bounds.h"
#include "tests/front/core/sim/fake_draft.h"
#include "tests/front/core/sim/require.h"

namespace relight::core::sim {
namespace {

using protocol::BlockId;

const FakeWorker::Job* job_in(const FakeWorker::Step& step, protocol::Slot slot) {
  const auto job = std::ranges::find(step.jobs, slot, [](auto& each) { return each.row.slot; });
  return job == step.jobs.end() ? nullptr : &*job;
}

}  // namespace

int32_t FakeWorker::Step::tokens() const {
  int32_t sum = 0;
  for (const Job& job : jobs) sum += job.row.count;
  return sum;
}

bool FakeWorker::Step::runs_draft() const {
  return plan.feeds_head || std::ranges::any_of(jobs, [](const Job& job) {
           return job.row.drafting != protocol::DraftOrder();
         });
}

void FakeWorker::accept(const protocol::StepPlan& plan) {
  for (const protocol::SequenceRecord& record : plan.records) {
    require(record.slot >= 0 && record.slot < config_.max_num_seqs, "a slot is out of range");
    for (const Step& earlier : queue_) {
      require(!job_in(earlier, record.slot), "a slot was reused while a step named it");
    }
    slots_[record.slot] = {.record = record, .tenant = ++tenants_};
  }
  Step step{.plan = plan};
  for (const protocol::Row& row : plan.rows) {
    require(!job_in(step, row.slot), "a slot has two rows in one step");
    step.jobs.push_back(accept(row));
    check_draft_order(step.jobs.back(), plan.feeds_head);
  }
  check_limits(step);
  queue_.push_back(std::move(step));
  if (config_.uses_kv) check_sharing(queue_.back());
}

FakeWorker::Job FakeWorker::accept(const protocol::Row& row) {
  require(slots_.contains(row.slot), "a row names a slot with no record");
  Job& job = slots_[row.slot];
  job.row = row;
  std::ranges::copy(row.new_tokens, std::back_inserter(job.record.tokens));
  std::ranges::copy(row.new_blocks, std::back_inserter(job.blocks));

  const int32_t end = row.first + row.count;
  const auto unknown = std::ssize(row.draft) + row.follows_unread_token;
  const auto known = std::ssize(job.record.tokens);
  require((row.count > 0 || !row.looks.empty()) && end <= ready_.max_model_len,
          "a row is empty or too long");
  require(unknown > 0 || row.produces_output ? end == known + unknown : end <= known,
          "a row does not fit its tokens");
  const protocol::CacheBounds bounds{shape_, ready_.blocks, config_.block_size};
  require(config_.uses_kv ? bounds.covers(job.blocks, end) : end == row.count,
          "a row has too few blocks");
  require(bounds.check_lines(job.blocks, 0, row.first) &&
              (row.count == 0 || bounds.check_states(row.first, row.count, row.state, row.saves)),
          "a row names blocks that a worker refuses");
  list_blocks(job);
  require(row.grammar_mask.empty() || row.masks_after_guesses.size() == row.draft.size(),
          "a masked row has a guess without a mask");

  for (const Step& earlier : queue_) {
    require(config_.pipeline_stages == 1 || !job_in(earlier, row.slot),
            "a sequence is in two stages at once");
  }
  if (row.follows_unread_token) {
    const Job* before = queue_.empty() ? nullptr : job_in(queue_.back(), row.slot);
    require(ready_.overlaps_steps && before && before->row.produces_output &&
                before->row.draft.empty() && before->row.drafting.proposals == 0,
            "a row follows a token that the step before does not sample");
    require(!job.record.sampling.needs_history(), "a row that needs its history runs ahead");
  }
  return job;
}

void FakeWorker::check_draft_order(const Job& job, bool feeds_head) const {
  const protocol::Row& row = job.row;
  const protocol::DraftOrder& order = row.drafting;
  if (order == protocol::DraftOrder()) return;
  const int32_t end = row.first + row.count + order.proposals;
  const protocol::CacheBounds bounds{shape_, ready_.blocks, config_.block_size};
  require((feeds_head || config_.speculation.method == DraftMethod::kModel) &&
              row.produces_output && !row.follows_unread_token &&
              order.first + order.count <= end && end <= ready_.max_model_len &&
              bounds.covers(job.blocks, end),
          "a draft order does not fit its row");
}

void FakeWorker::list_blocks(Job& job) const {
  const protocol::Row& row = job.row;
  job.named = row.state;
  job.written.clear();
  for (int32_t entry = 0, line = 0; entry < std::ssize(job.blocks); ++line) {
    for (const CacheGroup& group : shape_.groups) {
      for (const int32_t end = entry + group.columns; entry < end; ++entry) {
        if (line < group.first_line(row.first, config_.block_size)) continue;
        job.named.push_back(job.blocks[entry]);
        const bool lags = group.is_draft && row.drafting.count > 0;
        const int32_t first = lags ? std::min(row.drafting.first, row.first) : row.first;
        if (line >= first / config_.block_size) job.written.push_back(job.blocks[entry]);
      }
    }
  }
  for (const StateSave& save : row.saves) {
    for (auto* list : {&job.named, &job.written}) {
      list->insert(list->end(), save.blocks.begin(), save.blocks.end());
    }
  }
}

void FakeWorker::check_limits(const Step& step) const {
  std::set<protocol::AdapterId> adapters;
  for (const Job& job : step.jobs) adapters.insert(job.record.adapter);
  adapters.erase(protocol::kNoAdapter);
  require(std::ssize(adapters) <= config_.max_loras, "a step has too many adapters");
  require(step.tokens() <= most_step_tokens(config_), "a step has too many tokens");
  int32_t draft_tokens = 0;
  for (const Job& job : step.jobs) draft_tokens += job.row.drafting.count;
  require(draft_tokens <= config_.max_num_batched_tokens, "a draft has too many tokens");
  require(std::ssize(queue_) < std::max(config_.pipeline_stages, ready_.overlaps_steps ? 2 : 1),
          "too many steps are in flight");
}

// No block that a row writes may be named by another sequence's row in flight.
void FakeWorker::check_sharing(const Step& step) const {
  for (const Job& writer : step.jobs) {
    const std::vector<BlockId>& written = writer.written;
    for (const Step& each : queue_) {
      for (const Job& other : each.jobs) {
        require(other.tenant == writer.tenant ||
                    std::ranges::find_first_of(written, other.named) == written.end(),
                "a block is written while another sequence's step names it");
      }
    }
  }
}

protocol::StepResult FakeWorker::run_oldest() {
  const Step& step = queue_.front();
  protocol::StepResult result{.epoch = step.plan.epoch, .id = step.plan.id};
  for (const BlockCheck& check : step.plan.checks) {
    const auto slots = std::span(memory_).subspan(size_t{1} * check.block * config_.block_size);
    if (!std::ranges::all_of(slots.first(check.slots),
                             [](const KvSlot& slot) { return slot.checksum == slot.value; })) {
      result.damaged_blocks.push_back(check.block);
    }
  }
  gallery_.forget(step.plan);
  for (const Job& job : step.jobs) gallery_.look(job.record, job.row);
  unread_ = last_samples_;
  for (const Job& job : step.jobs) result.rows.push_back(run(job));
  if (has_network(config_.speculation.method)) draft(step, result);
  queue_.pop_front();
  return result;
}

protocol::RowResult FakeWorker::run(const Job& job) {
  const protocol::Row& row = job.row;
  const protocol::SequenceRecord& record = job.record;
  if (row.count == 0) return {};
  std::vector<Token> tokens = record.tokens;
  if (row.follows_unread_token) tokens.push_back(last_samples_.at(row.slot));
  std::ranges::copy(row.draft, std::back_inserter(tokens));

  protocol::RowResult result;
  const int32_t end = row.first + row.count;
  const bool pools = record.output == protocol::OutputKind::kEmbedding;
  bool sampling = row.produces_output && !pools;
  std::vector<KvSlot> scratch(config_.uses_kv ? 0 : end);
  const auto kv = [&](int32_t column, int32_t position) -> KvSlot& {
    return config_.uses_kv ? kv_slot(job, column, position) : scratch[position];
  };
  std::vector<KvSlot> state(row.state.size());
  for (size_t i = 0; i < state.size(); ++i) state[i] = slot_at(row.state[i], 0);
  Model model(shape_, record.adapter, kv, row.first, std::move(state));

  auto save = row.saves.begin();
  Context context = 0;
  for (int32_t position = row.first; position < end; ++position) {
    context = model.run(tokens[position], gallery_.seen_at(record, position));
    if (save != row.saves.end() && save->position == position + 1) {
      for (size_t i = 0; i < save->blocks.size(); ++i)
        slot_at(save->blocks[i], 0) = model.state()[i];
      ++save;
    }

    if (row.scores_prompt && position + 1 < record.prompt_length) {
      result.prompt_scores.push_back(score(context, tokens[position + 1]));
    }
    if (sampling && position >= end - 1 - std::ssize(row.draft)) {
      const size_t accepted = row.masks_after_guesses.empty() ? 0 : result.tokens.size();
      result.tokens.push_back(
          sample(context, tokens[position], record.sampling.seed,
                 accepted > 0 ? row.masks_after_guesses[accepted - 1] : row.grammar_mask));
      last_samples_[row.slot] = result.tokens.back().token;
      sampling = position + 1 < end && tokens[position + 1] == result.tokens.back().token;
    }
  }
  if (row.produces_output && pools) result.embedding = pool(context);
  if (model.has_overflowed() && (row.produces_output || row.scores_prompt))
    return {.finite = false};
  return result;
}

void FakeWorker::draft(const Step& step, protocol::StepResult& result) {
  condemned_.insert(result.damaged_blocks.begin(), result.damaged_blocks.end());
  std::vector<int32_t> passes;
  for (size_t i = 0; i < step.jobs.size(); ++i) {
    const Job& job = step.jobs[i];
    protocol::RowResult& answer = result.rows[i];
    std::vector<Token> tokens = job.record.tokens;
    if (job.row.follows_unread_token) tokens.push_back(unread_.at(job.row.slot));
    for (const ScoredToken& scored : answer.tokens) tokens.push_back(scored.token);

    const auto cache = [&](int32_t position) -> FakeDraft::Place {
      const BlockId block = job.blocks.at(position / config_.block_size * columns_ + draft_column_);
      return {slot_at(block, position % config_.block_size),
              is_doomed_ || condemned_.contains(block)};
    };
    answer.proposals =
        FakeDraft(config_.speculation.method, job.record.adapter, std::move(tokens), cache)
            .run(job.row, step.plan.feeds_head, !answer.tokens.empty(), passes);
  }
  result.passes = {{step.tokens(), clock_.model_seconds(step.tokens())}};
  for (const int32_t tokens : passes) {
    result.passes.push_back({tokens, clock_.draft_share * clock_.model_seconds(tokens)});
  }
}

void FakeWorker::tear_oldest() {
  if (!config_.uses_kv) return;
  const KvSlot nonsense{.value = tenants_, .checksum = tenants_};
  for (const Job& job : queue_.front().jobs) {
    for (const StateSave& save : job.row.saves) slot_at(save.blocks.back(), 0) = nonsense;
    if (columns_ > 0 && job.row.count > 0) kv_slot(job, columns_ - 1, job.row.first) = nonsense;
    const protocol::DraftOrder& order = job.row.drafting;
    if (order.count > 0)
      kv_slot(job, draft_column_, std::min(order.first, job.row.first)) = nonsense;
  }
}

KvSlot& FakeWorker::slot_at(BlockId block, int32_t slot) {
  return memory_.at(size_t{1} * block * config_.block_size + slot);
}

KvSlot& FakeWorker::kv_slot(const Job& job, int32_t column, int32_t position) {
  return slot_at(job.blocks[position / config_.block_size * columns_ + column],
                 position % config_.block_size);
}

}  // namespace relight::core::sim
