#pragma once

// The routes that speak for all models. The edge answers them, so they tell the truth with no
// front.

#include "common/calls/messages.h"
#include "edge/server/site.h"

namespace relight::http {

bool concerns_whole_server(const calls::Route& route);
Task<calls::Whole> answer_for_server(Site& site, const calls::Route& route, calls::Call call);

}  // namespace relight::http
