#pragma once

// Recognises a request that is sent again. Whatever can change what a worker computes goes in; the
// seed does only if the client chose it.

#include <cstdint>
#include <span>

#include "common/base/sampling.h"
#include "front/core/sequence_spec.h"
#include "front/request/request.h"

namespace relight::engine {

uint64_t fingerprint_parameters(const Request& request, const core::SequenceSpec& pattern);
uint64_t fingerprint_prompt(uint64_t of_parameters, std::span<const Token> prompt);

uint64_t fingerprint_constraint(const text::Constraint& constraint);

}  // namespace relight::engine
