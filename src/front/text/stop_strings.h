#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace relight::text {

// Finds the first stop string in a stream of text, holding back only what may yet become one. The
// match that ends first wins; of those that end together, the one listed first. Copies share the
// strings, so make one for a request and copy it for each choice.
class StopStrings {
 public:
  struct Scan {
    std::string text;                 // Safe to send.
    std::optional<std::string> stop;  // If set, the reply ends here.
  };

  // Empty strings never match.
  StopStrings(const std::vector<std::string>& stops, bool include_stop_in_output);

  // Takes whole characters, and gives whole characters. Unless `may_stop` (before `min_tokens`), a
  // match that ends in this text is passed over.
  Scan feed(std::string_view text, bool may_stop = true);
  // What was held back, when the reply ends for another reason.
  std::string flush();

 private:
  struct Pattern;

  std::shared_ptr<const std::vector<Pattern>> patterns_;
  std::vector<size_t> matched_;  // For each pattern, how many of its bytes end the text so far.
  std::string held_;
  bool include_stop_;
};

}  // namespace relight::text
