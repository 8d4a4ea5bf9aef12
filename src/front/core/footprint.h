#pragma once

// What a sequence costs of the front's memory. Its block table is left out: only those that run
// have one, so the slots bound them all.

#include <cstdint>

#include "front/core/replica.h"
#include "front/core/sequence.h"

namespace relight::core {

// The most that a replica will ever hold for a sequence like `spec` with this many tokens, which is
// what its request is charged.
int64_t most_bytes(const ReplicaConfig& config, const SequenceSpec& spec, int32_t max_length);

// What it holds now, but for its drafter.
int64_t bytes_of(const Sequence& sequence);

}  // namespace relight::core
