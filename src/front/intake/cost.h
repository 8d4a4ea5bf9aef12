#pragma once

// How many bytes each part of a request is charged.

#include <cstdint>
#include <span>

#include "common/base/result.h"
#include "front/deployment/deployment.h"
#include "front/intake/job.h"
#include "front/request/request.h"

namespace relight::engine {

// What the request itself takes, until it has become a job.
int64_t bytes_of(const Request& request);
int64_t bytes_of(const text::Constraint& constraint);

// A prompt's tokens and text are held both by the job and by the reader.
int64_t bytes_of(const EncodedPrompt& prompt);

// What a reply holds for these tokens until it is written, and while it is.
int64_t reply_bytes_per_token(const Job& job);
int64_t reply_bytes(const Job& job, std::span<const ScoredToken> tokens);
int64_t reply_bytes(const Job& job, const Delta& delta);

// A sequence's tables, for each token that it generates.
inline constexpr int64_t kBytesPerRunningToken = 16;

// Decides how many of the job's lanes may be open at once, and charges for them and for the reply.
// Most replies end far short of `max_tokens`, so only their start is charged in advance.
Result<void> charge_for_running(const Request& request, const Deployment& deployment,
                                int64_t matcher_bytes, Job& job);

}  // namespace relight::engine
