#pragma once

#include <memory>
#include <string>

#include "front/api/writing/choice_parser.h"
#include "front/api/writing/generation.h"

namespace relight::api {

struct MessageStyle {
  bool reports_cached = false;
  bool omits_thinking = false;  // Its blocks have no text, and their signatures hold it.
};

std::unique_ptr<Writer> make_anthropic_writer(std::string id, std::string model, ParsingPlan plan,
                                              MessageStyle style);

}  // namespace relight::api
