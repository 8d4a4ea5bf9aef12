#pragma once

#include "common/base/result.h"
#include "front/core/events.h"
#include "front/core/replica.h"
#include "front/core/sequence.h"
#include "front/core/step.h"

namespace relight::core {

// Fails if the result does not fit its plan. The message quotes no token.
Result<void> check_result(const ReplicaConfig& config, const PlannedStep& step,
                          const protocol::StepResult& result);

// Moves a sequence on by a checked, finite result, and returns what is new to its client.
event::Output commit_row(Sequence& sequence, const PlannedRow& row, protocol::RowResult result);

}  // namespace relight::core
