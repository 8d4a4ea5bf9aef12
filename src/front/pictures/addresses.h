#pragma once

#include <string>
#include <vector>

namespace relight::pictures {

// Whether an IPv4 or IPv6 address is one of the open internet. What is no address is not.
bool is_public_address(const std::string& address);

// Asks the system's resolver, and may block. A host that it does not know has none.
std::vector<std::string> resolve_host(const std::string& host);

}  // namespace relight::pictures
