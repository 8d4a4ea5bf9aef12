#pragma once

// What a Replica asks of its caller, and tells it.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/protocol/fault.h"
#include "common/protocol/step.h"
#include "front/core/sequence_spec.h"

namespace relight::core {

// A row without its content. With the rest of a StepShape it holds no token, text, seed or schema.
struct RowShape {
  protocol::Slot slot = 0;
  int32_t first = 0;
  int32_t count = 0;
  int32_t drafts = 0;
  int32_t prompt_length = 0;
  std::vector<protocol::BlockId> blocks;  // The whole table.
  protocol::OutputKind output = protocol::OutputKind::kTokens;
  protocol::AdapterId adapter = protocol::kNoAdapter;
  int32_t logprobs = kNoLogprobs;
  bool produces_output = false;
  bool scores_prompt = false;
  bool greedy = false;
  bool masked = false;
  std::vector<protocol::BlockId> state;
  std::vector<StateSave> saves;
  std::vector<ViewPlace> views;  // All of its sequence's.
  std::vector<LookShape> looks;
  protocol::DraftOrder drafting;

  bool operator==(const RowShape&) const = default;
};

struct StepShape {
  protocol::StepId id = 0;
  bool acknowledged = false;
  bool allow_graphs = true;
  std::vector<RowShape> rows;
  bool feeds_head = false;

  bool operator==(const StepShape&) const = default;
};

enum class FinishReason : uint8_t { kStopToken, kLength };

namespace event {

// Commands for the worker group.

struct StartWorkers {
  protocol::Epoch epoch = 0;
};
struct StopWorkers {
  bool discard_memory = false;
};
struct SendPlan {
  protocol::StepPlan plan;
};

// News of a sequence. One that is finished or Failed has left the replica.

// Once, when it first runs.
struct Scheduled {
  SequenceId id = 0;
  int32_t cached_tokens = 0;
};

// Committed: never repeated or retracted, whatever is recomputed.
struct Output {
  SequenceId id = 0;
  std::vector<ScoredToken> prompt_scores;  // The next ones, from the prompt's second token on.
  std::vector<ScoredToken> tokens;
  std::vector<float> embedding;
  std::optional<FinishReason> finish;
  std::vector<Token> guesses;  // At what follows, if it needs masks: see Replica::set_mask.
};

struct Failed {
  SequenceId id = 0;
  Error error;
};

// News of the workers.

// One for each restart.
struct FaultSeen {
  protocol::Fault fault;
  protocol::Epoch epoch = 0;
  std::vector<SequenceId> in_flight;    // Those in unacknowledged steps.
  std::vector<StepShape> recent_steps;  // Oldest first, and bounded.
  std::string response;  // What is being done about it, for the log: "retrying", "bisecting"...
};

// The workers after a fault have committed work, or are ready and have none.
struct Resumed {};

// Recovery passed its deadline. Every sequence has Failed.
struct GaveUp {
  Error error;
};

}  // namespace event

using Event =
    std::variant<event::StartWorkers, event::StopWorkers, event::SendPlan, event::Scheduled,
                 event::Output, event::Failed, event::FaultSeen, event::Resumed, event::GaveUp>;

}  // namespace relight::core
