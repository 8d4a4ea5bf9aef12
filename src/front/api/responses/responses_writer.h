#pragma once

#include <memory>
#include <optional>

#include "front/api/writing/choice_parser.h"
#include "front/api/writing/generation.h"
#include "front/api/writing/json_text.h"
#include "front/api/writing/logprobs.h"

namespace relight::api {

// `fixed` holds the members of the response object that are known from the request. With
// `logprobs`, text comes with them.
std::unique_ptr<Writer> make_responses_writer(Object fixed, ParsingPlan plan,
                                              std::optional<TokenNames> logprobs);

}  // namespace relight::api
