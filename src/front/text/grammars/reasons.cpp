#include "front/text/grammars/reasons.h"

#include <array>
#include <utility>

#include "common/base/utf8.h"

namespace relight::text {
namespace {

constexpr size_t kMaxReasonBytes = 300;

// Errors whose own words would not help.
constexpr auto kRewordings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"NoExtensionBias", "no text can match it"},
    {"Current row has", "it allows too many alternatives at one point"},
    {"panic: ", "llguidance failed on it"},
});

// "at 12(3): " or "12(3): "
std::string_view without_place(std::string_view error) {
  const size_t end = error.find("): ");
  const bool has_place = end != error.npos && error.find_first_not_of("at 0123456789(") == end;
  return has_place ? error.substr(end + 3) : error;
}

// "  12 | start: ..."
bool is_excerpt(std::string_view line) {
  const size_t bar = line.find(" | ");
  return bar != line.npos && line.find_first_not_of(" 0123456789") == bar + 1;
}

}  // namespace

std::string plain_reason(std::string_view error, bool wrote_lark) {
  for (const auto& [sign, reason] : kRewordings) {
    if (error.substr(0, kMaxReasonBytes).find(sign) != error.npos) return std::string(reason);
  }
  if (!wrote_lark) error = without_place(error);
  error = error.substr(0, error.find("<non-verbose/>"));
  std::string clause;
  while (!error.empty() && clause.size() < kMaxReasonBytes) {
    std::string_view line = error.substr(0, error.find('\n'));
    error.remove_prefix(std::min(line.size() + 1, error.size()));
    if (is_excerpt(line)) break;
    line.remove_prefix(std::min(line.find_first_not_of(" ^"), line.size()));
    if (!line.empty()) clause.append(clause.empty() ? "" : " ").append(line);
  }
  clause.erase(std::min(clause.find_last_not_of(" .") + 1, kMaxReasonBytes));
  return to_valid_utf8(clause);
}

}  // namespace relight::text
