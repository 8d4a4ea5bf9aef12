#pragma once

#include <string>
#include <string_view>

namespace relight::status_page {

// The whole page, which holds no data: its script asks /status for that. `nonce` marks the script
// for a Content-Security-Policy.
std::string html(std::string_view nonce);

// That policy: the page runs its own script, and talks to its own server.
std::string policy(std::string_view nonce);

}  // namespace relight::status_page
