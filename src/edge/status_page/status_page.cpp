#include "edge/status_page/status_page.h"

namespace relight::status_page {

std::string html(std::string_view nonce) {
  constexpr std::string_view kPlaceholder = "{nonce}";
  std::string page =
#include "page.inc"
      ;
  return page.replace(page.find(kPlaceholder), kPlaceholder.size(), nonce);
}

std::string policy(std::string_view nonce) {
  return "default-src 'none'; script-src 'nonce-" + std::string(nonce) +
         "'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; base-uri 'none'; "
         "form-action 'none'; frame-ancestors 'none'";
}

}  // namespace relight::status_page
