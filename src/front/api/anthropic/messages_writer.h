#pragma once

#include <memory>
#include <string>

#include "front/api/writing/choice_parser.h"
#include "front/api/writing/generation.h"

namespace relight::api {

std::unique_ptr<Writer> make_anthropic_writer(std::string id, std::string model, ParsingPlan plan,
                                              bool reports_cached);

}  // namespace relight::api
