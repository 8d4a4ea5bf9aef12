#pragma once

#include <cstdint>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "front/deployment/served_model.h"
#include "front/intake/prompt_encoder.h"
#include "front/request/request.h"

namespace relight::engine {

// Is given each sequence in turn, and its second segment or 0.
using PooledPromptSink = FunctionRef<Result<void>(EncodedPrompt, int32_t)>;

// Writes a request's texts as the model was trained to read them: after a prompt, through a
// template, or in pairs for a classifier that scores.
Result<void> encode_pooled_prompts(const Request& request, const ServedModel& model,
                                   const PromptEncoder& encoder, const PromptRoom& room,
                                   PooledPromptSink take);

}  // namespace relight::engine
