#pragma once

// /status, and the feeding of the chronicle behind it.

#include <string_view>

#include "common/calls/messages.h"
#include "edge/server/site.h"

namespace relight::http {

inline constexpr std::string_view kCrashReportRoute = "/status/faults/{id}";

double unix_now();

Task<calls::Whole> report_status(Site& site, calls::Call call);
Task<calls::Whole> find_crash_report(Site& site, calls::Call call);

// Asks each front how it is, and for its new crash reports.
Task<> take_sample(Site& site);

// `work` is that of calls::Closed.
void count_request(status_page::Chronicle& chronicle, int status, const json::object& work);

}  // namespace relight::http
