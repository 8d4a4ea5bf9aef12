#include "edge/status_page/status_page.h"

namespace relight::status_page {

std::string html(std::string_view nonce) {
  constexpr std::string_view kPlaceholder = "{nonce}";
  std::string page =
#include "page.inc"
      ;
  return page.replace(page.find(kPlaceholder), kPlaceholder.size(), nonce);
}

}  // namespace relight::status_page
