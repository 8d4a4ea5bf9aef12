#pragma once

#include <string>
#include <vector>

#include "common/options/settings.h"

namespace relight::options {

// Mistral's repositories hold each thing twice. Readers take transformers' file if there is one,
// and otherwise Mistral's, so the flags that choose need only hide the other. These are the
// patterns of those to hide, as in a shell.
std::vector<std::string> hidden_files(const ModelSettings& model);

}  // namespace relight::options
