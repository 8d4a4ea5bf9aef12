#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/request/request.h"

namespace relight::python {

// Reads what python/relight/_requests.py writes. The sampling fields go through the server's own
// reader, so a request means the same from Python as over HTTP.
Result<engine::Request> request_from_json(std::string_view text, const options::Settings& settings);

}  // namespace relight::python
