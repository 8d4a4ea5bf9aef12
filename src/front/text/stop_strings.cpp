#include "front/text/stop_strings.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace relight::text {

// Knuth, Morris and Pratt's automaton for one string.
struct StopStrings::Pattern {
  explicit Pattern(std::string stop) : text(std::move(stop)), fallback(text.size() + 1) {
    for (size_t i = 1; i < text.size(); ++i) fallback[i + 1] = advance(fallback[i], text[i]);
  }

  size_t advance(size_t matched, char byte) const {
    while (matched > 0 && (matched == text.size() || text[matched] != byte)) {
      matched = fallback[matched];
    }
    return text[matched] == byte ? matched + 1 : 0;
  }

  std::string text;
  std::vector<uint32_t> fallback;  // For each prefix, the longest shorter one that ends it.
};

StopStrings::StopStrings(const std::vector<std::string>& stops, bool include_stop_in_output)
    : include_stop_(include_stop_in_output) {
  std::vector<Pattern> patterns;
  for (const std::string& stop : stops) {
    if (!stop.empty()) patterns.emplace_back(stop);
  }
  matched_.resize(patterns.size());
  patterns_ = std::make_shared<const std::vector<Pattern>>(std::move(patterns));
}

StopStrings::Scan StopStrings::feed(std::string_view text, bool may_stop) {
  for (const char byte : text) {
    held_ += byte;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const Pattern& pattern = (*patterns_)[i];
      matched_[i] = pattern.advance(matched_[i], byte);
      if (may_stop && matched_[i] == pattern.text.size()) {
        if (!include_stop_) held_.resize(held_.size() - pattern.text.size());
        return {.text = flush(), .stop = pattern.text};
      }
    }
  }
  // A stop string starts where a character does, so this never divides one.
  const size_t keep = include_stop_ || matched_.empty() ? 0 : std::ranges::max(matched_);
  Scan scan{.text = held_.substr(0, held_.size() - keep)};
  held_.erase(0, scan.text.size());
  return scan;
}

std::string StopStrings::flush() {
  std::ranges::fill(matched_, 0);
  return std::exchange(held_, {});
}

}  // namespace relight::text
