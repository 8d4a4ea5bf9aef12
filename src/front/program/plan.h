#pragma once

// Settings are read once, into a plan, so that every front of a model has the same, whatever
// becomes of the files that they came from.

#include <filesystem>
#include <vector>

#include "common/base/result.h"
#include "common/calls/messages.h"
#include "common/options/settings.h"

namespace relight::front {

// There is at least one model. What concerns the whole server is taken from the first.
Result<calls::Plan> make_plan(const std::vector<options::Settings>& models,
                              const std::filesystem::path& program_folder);

Result<options::Settings> settings_of(const calls::Serve& order);

}  // namespace relight::front
