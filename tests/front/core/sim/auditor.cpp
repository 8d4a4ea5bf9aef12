#include "tests/front/core/sim/auditor.h"

#include <algorithm>

#include "front/core/footprint.h"
#include "tests/front/core/sim/fake_gallery.h"
#include "tests/front/core/sim/require.h"

namespace relight::core::sim {

void Auditor::check_bytes() const {
  for (const SequenceAccount& account : replica_.accounts()) {
    const SequenceSpec& spec = spec_of(account);
    require(clients_.all()[account.id].state == Client::State::kOpen,
            "memory is held for a request that is no longer charged");
    require(account.bytes <= most_bytes(scenario_.config, spec, spec.max_length),
            "a sequence holds more bytes than were charged");
  }
}

void Auditor::check_fairness(bool calm) {
  const Accounts all = replica_.accounts();
  const ReplicaStats stats = replica_.stats();
  const bool all_would_fit = std::ranges::all_of(all, [&](const SequenceAccount& account) {
    return account.running ||
           account.needs + (stats.blocks / 100) <= stats.blocks - stats.blocks_in_use;
  });
  std::map<uint64_t, Accounts> tenants;
  for (const SequenceAccount& account : all) tenants[spec_of(account).tenant].push_back(account);
  // After a fault, suspects take turns with the rest whoever they belong to.
  if (calm) check_prompt_tokens(tenants);
  if (stats.waiting == 0 || !all_would_fit) return;

  check_rivals(tenants, all, true);
  if (scenario_.config.priority_policy) return;
  for (const auto& [tenant, accounts] : tenants) {
    // A tenant admits only a step's worth of work at a time.
    int32_t backlog = 0;
    std::map<uint64_t, Accounts> requests;
    for (const SequenceAccount& account : accounts) {
      if (account.running) backlog += std::max(account.length - account.computed, 1);
      requests[spec_of(account).request].push_back(account);
    }
    if (backlog < stats.step_token_limit) check_rivals(requests, all, false);
  }
}

const SequenceSpec& Auditor::spec_of(const SequenceAccount& account) const {
  return scenario_.requests[account.id].spec;
}

// It waits for nothing but its turn.
bool Auditor::is_plain(const SequenceAccount& account) const {
  const SequenceSpec& spec = spec_of(account);
  return !scenario_.requests[account.id].pauses && spec.adapter == protocol::kNoAdapter &&
         !spec.needs_masks && !spec.indivisible && !account.restoring && spec.views.empty();
}

bool Auditor::may_wait_for_prefix(const SequenceAccount& waiting, const Accounts& all) const {
  return std::ranges::any_of(all, [&](const SequenceAccount& other) {
    return other.running && other.computed < other.length &&
           spec_of(other).tokens.front() == spec_of(waiting).tokens.front();
  });
}

// No party is shut out while a rival could give up any one sequence and still hold more.
void Auditor::check_rivals(const std::map<uint64_t, Accounts>& parties, const Accounts& all,
                           bool are_tenants) const {
  const auto share = [&](const SequenceAccount& owner, int32_t slots, int32_t blocks) {
    return std::max(1.0 * slots / scenario_.config.max_num_seqs,
                    1.0 * blocks / std::max(scenario_.workers.blocks, 1)) /
           (are_tenants ? spec_of(owner).weight : 1);
  };
  double most_kept = 0;
  double most_needed = 0;
  bool someone_is_shut_out = false;
  for (const auto& [party, accounts] : parties) {
    int32_t slots = 0;
    int32_t blocks = 0;
    int32_t largest = 0;
    for (const SequenceAccount& account : accounts) {
      // A running sequence may have been given a block for this step, after it was judged.
      const int32_t needs = account.needs;
      if (!account.running) {
        most_needed = std::max(most_needed, share(account, 1, needs));
        continue;
      }
      ++slots;
      blocks += std::min(account.blocks, needs);
      largest = std::max(largest, account.blocks);
    }
    most_kept = std::max(most_kept, share(accounts.front(), slots - 1, blocks - largest));
    someone_is_shut_out |= std::ranges::all_of(accounts, [&](const SequenceAccount& account) {
      return !account.running && is_plain(account) && !may_wait_for_prefix(account, all);
    });
  }
  require(
      !someone_is_shut_out || most_kept < most_needed,
      are_tenants ? "a tenant waits behind a heavier one" : "a request waits behind a wider one");
}

// While a tenant's prompt stands still, no rival gets more than a few steps for each of its own.
void Auditor::check_prompt_tokens(const std::map<uint64_t, Accounts>& tenants) {
  std::map<TenantId, int32_t> served;
  std::map<TenantId, std::map<TenantId, int32_t>> still_waiting;
  for (const auto& [tenant, accounts] : tenants) {
    bool waits = false;
    for (const SequenceAccount& account : accounts) {
      const int32_t prompt = spec_of(account).prompt_length - 1;
      const int32_t computed = std::min(account.computed, prompt);
      if (const auto before = computed_.find(account.id); before != computed_.end()) {
        served[tenant] += std::max(computed - before->second, 0);
      }
      if (account.running) {
        computed_[account.id] = computed;
      } else {
        computed_.erase(account.id);
      }
      waits |= account.running && is_plain(account) && computed < prompt;
    }
    if (waits && served[tenant] == 0) still_waiting[tenant] = std::move(passed_by_[tenant]);
  }
  passed_by_ = std::move(still_waiting);

  const ReplicaConfig& config = scenario_.config;
  if (config.long_prefill_token_threshold == 1) return;  // Every row is then a decode.
  for (auto& [tenant, rivals] : passed_by_) {
    for (const auto& [rival, tokens] : served) {
      const double weight = spec_of(tenants.at(rival).front()).weight;
      const double steps = (2 * weight) + config.pipeline_stages + 2;
      require((rivals[rival] += tokens) <= steps * most_step_tokens(config),
              "a tenant's prompt waits while a rival's run");
    }
  }
}

}  // namespace relight::core::sim
