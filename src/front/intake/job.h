#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/sampling.h"
#include "front/budget/budget.h"
#include "front/core/sequence_spec.h"
#include "front/deployment/adapters.h"
#include "front/intake/admission.h"
#include "front/intake/guide.h"
#include "front/intake/pooling.h"
#include "front/request/mailbox.h"
#include "front/request/request.h"
#include "front/request/resumption.h"
#include "front/text/stop_strings.h"

namespace relight::engine {

struct JobPrompt {
  std::vector<Token> tokens;
  int32_t max_tokens = 0;  // To generate, within the context.
  uint64_t seed = 0;       // Of its first choice.
  uint64_t fingerprint = 0;
  int32_t second_segment = 0;
};

// A request that has passed every check, in the form in which it runs.
struct Job {
  std::string id;
  std::string traceparent;
  std::shared_ptr<Account> account;
  Time arrived;
  std::shared_ptr<Mailbox> mailbox;
  std::unique_ptr<Admission::Ticket> ticket;
  Accepted accepted;
  std::shared_ptr<const Resumption> resumption;

  Charge charge;         // For the job itself, and its lanes.
  Charge prompt_charge;  // These two last as long as the reader does.
  Charge reply_charge;
  Rendering rendering;
  int64_t most_lanes = 1;  // At once.

  Task task = Task::kGenerate;
  bool streamed = true;
  int64_t stream_interval = 1;  // Tokens to gather in a delta, streamed or not.
  std::vector<JobPrompt> prompts;
  int32_t n = 1;
  bool use_beam_search = false;
  double length_penalty = 1;
  AdapterRef adapter;

  // What all its sequences share.
  core::SequenceSpec pattern;
  std::shared_ptr<const Guide> guide;
  text::StopStrings stop_strings{{}, false};
  Token unreported_stop = kNoToken;  // The model's own end of text is no `stop_reason`.
  Detokenizing detokenizing;
  OutputShape output;

  // Null unless an earlier front had reported some of that choice.
  const ChoiceSoFar* so_far(int32_t index) const {
    if (!resumption) return nullptr;
    const auto found = resumption->choices.find(index);
    return found == resumption->choices.end() ? nullptr : &found->second;
  }
};

}  // namespace relight::engine
