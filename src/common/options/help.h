#pragma once

#include <string>
#include <string_view>

#include "common/options/flag.h"

namespace relight::options {

// What --help=TOPIC prints. The topic is empty, "all", a word to search for, or "markdown".
std::string help_text(const Syntax& syntax, std::string_view topic);

}  // namespace relight::options
