#pragma once

// What a call's team may do.

#include <optional>
#include <string_view>

#include "common/base/result.h"
#include "front/api/routes.h"

namespace relight::api {

// Any of the model's served names stands for them all. One that the team may not
// use is refused as if it did not exist.
Result<void> check_may_use(const Context& context, std::string_view model);

// Puts a request on its caller's account, unless the team may not use its model or has spent its
// tokens. Every request goes through this on its way to the engine.
std::optional<Response> enrol(const Context& context, engine::Request& request,
                              const Delivery& delivery);

}  // namespace relight::api
