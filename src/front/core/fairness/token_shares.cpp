#include "front/core/fairness/token_shares.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace relight::core {
namespace {

// A request is light if all of it fits this part of a step.
constexpr int32_t kLightRequestsPerStep = 8;

int64_t work_left(const TokenRequest* request) {
  const Sequence& sequence = *request->sequence;
  return sequence.length() - sequence.planned + sequence.request->waiting_tokens;
}

// One tenant's part in a step.
struct TenantStep {
  TenantParty* tenant = nullptr;
  std::vector<TokenRequest*> decodes;
  std::vector<TokenRequest*> prompts;
  int64_t prompt_tokens = 0;  // Wanted.
  int32_t newcomers = 0;
  int64_t best_priority = std::numeric_limits<int64_t>::max();
};

class TokenDivision {
 public:
  TokenDivision(std::span<TokenRequest> requests, int32_t limit, Parties& parties)
      : requests_(requests), limit_(limit), left_(limit), parties_(parties) {
    std::map<TenantId, TenantStep> by_tenant;
    for (TokenRequest& request : requests) {
      TenantStep& step = by_tenant[request.sequence->spec.tenant];
      step.tenant = &tenant_of(*request.sequence);
      step.best_priority = std::min(step.best_priority, request.sequence->request->priority);
      (request.wanted == 1 ? step.decodes : step.prompts).push_back(&request);
      if (request.wanted > 1) step.prompt_tokens += request.wanted;
    }
    for (auto& [id, step] : by_tenant) steps_.push_back(std::move(step));
    std::ranges::stable_sort(steps_, {}, [](const TenantStep& step) {
      return std::pair(step.tenant->served, step.prompt_tokens);
    });
  }

  void divide() {
    if (!parties_.hurried) {
      for (TenantStep& step : steps_) grant_newcomers(step);
    }
    grant_decodes();
    for (TenantStep& step : steps_) grant_prompts(step);
    parties_.hurried = hurried_tokens_ > 0 && left_ > 0 && std::ranges::any_of(requests_, is_unmet);
    record_service();
  }

 private:
  static bool is_unmet(const TokenRequest& request) { return request.granted < request.wanted; }

  // Returns what it got.
  int32_t grant(TokenRequest& request, int32_t most) {
    int32_t tokens = std::clamp(std::min(most, left_), 0, request.wanted - request.granted);
    if (request.sequence->spec.indivisible && tokens < request.wanted) {
      // Alone, it may pass a limit that recovery has lowered.
      tokens = left_ == limit_ ? request.wanted : 0;
    }
    request.granted += tokens;
    left_ -= tokens;
    return tokens;
  }

  void grant_newcomers(TenantStep& step) {
    if (step.tenant->served > parties_.clock()) return;
    for (const std::vector<TokenRequest*>* group : {&step.decodes, &step.prompts}) {
      for (TokenRequest* request : *group) {
        const Sequence& sequence = *request->sequence;
        const int64_t whole = int64_t{request->wanted} * sequence.request->sequences;
        if (sequence.last_step != 0 || sequence.planned + request->wanted < sequence.length() ||
            sequence.request->priority > step.best_priority ||
            whole > limit_ / kLightRequestsPerStep || hurried_tokens_ + whole > limit_ / 2) {
          continue;
        }
        hurried_tokens_ += grant(*request, request->wanted);
        ++step.newcomers;
      }
    }
    hurries_tenant_ |= step.newcomers == step.tenant->held.slots;
  }

  // The most that the tenant may have beside the newcomers. Only a tenant that has nothing else
  // running holds back the others.
  int32_t room_for(const TenantStep& step) const {
    return hurries_tenant_ || step.newcomers > 0 ? hurried_tokens_ : limit_;
  }

  void grant_decodes() {
    size_t decodes = 0;
    for (const TenantStep& step : steps_) decodes += step.decodes.size();
    if (hurried_tokens_ == 0 && std::cmp_less_equal(decodes, left_)) {
      for (TokenRequest& request : requests_) {
        if (request.wanted == 1) grant(request, 1);
      }
      return;
    }

    // Not all can run, so tenants take turns, and so do the requests of each.
    using Turn = std::tuple<double, protocol::StepId, SequenceId, TokenRequest*>;
    std::vector<Turn> turns;
    for (const TenantStep& step : steps_) {
      double taken = 0;
      for (TokenRequest* request : decodes_in_turn(step)) {
        const Sequence& sequence = *request->sequence;
        turns.emplace_back(taken++ / step.tenant->weight, sequence.last_step, sequence.id(),
                           request);
      }
    }
    std::ranges::sort(turns);
    for (const Turn& turn : turns) grant(*std::get<TokenRequest*>(turn), 1);
  }

  std::vector<TokenRequest*> decodes_in_turn(const TenantStep& step) const {
    std::vector<std::tuple<int64_t, int32_t, SequenceId, TokenRequest*>> turns;
    std::map<RequestId, int32_t> rows;
    for (TokenRequest* request : step.decodes) {
      const RequestParty& party = *request->sequence->request;
      const int32_t row = party.sequences > 1 ? rows[party.id]++ : 0;
      if (request->granted > 0 || row >= room_for(step)) continue;
      turns.emplace_back(party.priority, row, request->sequence->id(), request);
    }
    std::ranges::sort(turns);
    if (hurries_tenant_ && std::ssize(turns) > hurried_tokens_) turns.resize(hurried_tokens_);
    std::vector<TokenRequest*> in_turn;
    in_turn.reserve(turns.size());
    for (const auto& turn : turns) in_turn.push_back(std::get<TokenRequest*>(turn));
    return in_turn;
  }

  void grant_prompts(TenantStep& step) {
    int32_t room = std::min(left_, room_for(step));
    const auto priority = [](const TokenRequest* it) { return it->sequence->request->priority; };
    for (auto first = step.prompts.begin(); first != step.prompts.end();) {
      const auto equals = std::ranges::equal_range(step.prompts, priority(*first), {}, priority);
      int32_t for_oldest = room - (room / 2);
      for (TokenRequest* request : equals) {
        if (for_oldest <= 0) break;
        const int32_t got =
            grant(*request, request->sequence->spec.indivisible ? room : for_oldest);
        for_oldest -= got;
        room -= got;
      }
      std::ranges::stable_sort(equals, {}, work_left);
      for (TokenRequest* request : equals) room -= grant(*request, room);
      first = equals.end();
    }
  }

  // The clock follows the least served of those who wanted more.
  void record_service() {
    std::optional<double> least_of_unmet;
    double most = 0;
    for (const TenantStep& step : steps_) {
      int64_t granted = 0;
      for (const TokenRequest* request : step.prompts) granted += request->granted;
      const double served = step.tenant->served += granted / step.tenant->weight;
      most = std::max(most, served);
      if (granted == step.prompt_tokens) continue;
      least_of_unmet = std::min(least_of_unmet.value_or(served), served);
    }
    parties_.advance_clock(least_of_unmet.value_or(most));
  }

  const std::span<TokenRequest> requests_;
  const int32_t limit_;
  int32_t left_;
  Parties& parties_;
  std::vector<TenantStep> steps_;  // The least served first.
  int32_t hurried_tokens_ = 0;
  bool hurries_tenant_ = false;
};

}  // namespace

void share_tokens(std::span<TokenRequest> requests, int32_t limit, Parties& parties) {
  if (!requests.empty()) TokenDivision(requests, limit, parties).divide();
}

}  // namespace relight::core
