#include "front/text/parsers/value_end.h"

#include <algorithm>

#include "front/text/parsers/markup.h"
#include "front/text/parsers/parameter_types.h"

namespace relight::text {
namespace {

// These bound how far past a marker its judgement looks.
constexpr size_t kLongestKey = 128;
constexpr size_t kMostBlanks = 32;
constexpr int kMostClosers = 4;

}  // namespace

std::optional<ValueEnd> ValueEndFinder::find(std::string_view text, bool is_complete) {
  Doubt& tolerated = call_.context.tolerated;
  for (; at_ < text.size(); ++at_) {
    if (text[at_] != '<') continue;
    const size_t depth = depth_;
    const ValueEnd end = judge(text);
    if (ran_out_ && !is_complete) {
      depth_ = depth;
      return std::nullopt;
    }
    if (end.doubt <= tolerated) return end;
    if (end.doubt < best_.doubt) best_ = end;
  }
  if (!is_complete || best_.doubt == Doubt::kNoEnd) return std::nullopt;
  // So no later value searches the whole reply again for the same thing.
  tolerated = best_.doubt;
  return best_;
}

ValueEnd ValueEndFinder::judge(std::string_view text) {
  rest_ = text.substr(at_);
  ran_out_ = false;
  const std::string_view after_value = call_.notation.after_value;
  const std::string_view marker = without_blanks(after_value);
  const bool starts_line = at_ > 0 && text[at_ - 1] == '\n';
  // Where a template begins a value on a line of its own, it does the same with the next marker.
  const bool is_misplaced = after_value.starts_with('\n') && text.starts_with('\n') && !starts_line;
  if (skip(marker)) {
    const bool ends_line = rest_.starts_with('\n');
    Doubt least = depth_ > 0 || is_misplaced ? Doubt::kSlight : Doubt::kNone;
    if (is_misplaced && !ends_line) least = Doubt::kSome;
    if (depth_ > 0) --depth_;
    const bool is_in_place = !is_misplaced && (ends_line || !after_value.ends_with('\n'));
    return {std::max(judge_closing_marker(is_in_place), least), at_, at_ + marker.size()};
  }
  // The closing marker may have been left out.
  if (const std::optional<std::string_view> key = skip_key()) {
    if (!is_misplaced) ++depth_;
    return {starts_line && is_expected(*key) ? Doubt::kSlight : Doubt::kMuch, at_, at_};
  }
  rest_ = text.substr(at_);
  const Doubt doubt = skip_end_of_call();
  if (doubt == Doubt::kNoEnd) return {};
  return {starts_line && doubt == Doubt::kNone ? Doubt::kSlight : Doubt::kMuch, at_, at_};
}

Doubt ValueEndFinder::judge_closing_marker(bool is_in_place) {
  skip_blanks();
  if (rest_.empty()) return Doubt::kSome;
  const std::string_view after = rest_;
  if (const std::optional<std::string_view> key = skip_key()) {
    const bool is_new = is_in_place && !call_.keys.contains(*key);
    return is_new || is_expected(*key) ? Doubt::kNone : Doubt::kSome;
  }
  rest_ = after;
  const Doubt doubt = skip_end_of_call();
  if (doubt != Doubt::kNoEnd) return doubt;
  return ran_out_ ? Doubt::kSome : Doubt::kMuch;
}

// Closers, which are surest when the reply ends after them or another call begins.
Doubt ValueEndFinder::skip_end_of_call() {
  const auto skips = [&](std::string_view word) { return !word.empty() && skip(word); };
  int closers = 0;
  while (closers < kMostClosers && std::ranges::any_of(call_.context.closers, skips)) {
    ++closers;
    skip_blanks();
  }
  if (closers == 0) return Doubt::kNoEnd;
  const bool begins_call =
      std::ranges::any_of(call_.context.format.spellings, [&](const Spelling& spelling) {
        return skips(trigger_of(spelling)) || skips(parts_of(spelling.call)[0].text);
      });
  return begins_call || rest_.empty() ? Doubt::kNone : Doubt::kSlight;
}

std::optional<std::string_view> ValueEndFinder::skip_key() {
  if (!skip(without_blanks(call_.notation.before_key))) return std::nullopt;
  const char ends[] = {call_.notation.before_value[0], '\n'};
  const size_t size = rest_.substr(0, kLongestKey).find_first_of(ends, 0, sizeof ends);
  ran_out_ |= size == rest_.npos && rest_.size() < kLongestKey;
  if (size == rest_.npos || rest_[size] == '\n') return std::nullopt;
  return rest_.substr(0, size);
}

bool ValueEndFinder::skip(std::string_view word) {
  if (!rest_.starts_with(word)) {
    ran_out_ |= word.starts_with(rest_);
    return false;
  }
  rest_.remove_prefix(word.size());
  return true;
}

void ValueEndFinder::skip_blanks() {
  const std::string_view near = rest_.substr(0, kMostBlanks);
  rest_.remove_prefix(near.size() - without_first_blanks(near).size());
  ran_out_ |= rest_.empty();
}

bool ValueEndFinder::is_expected(std::string_view key) const {
  return call_.tool != nullptr && !call_.keys.contains(key) &&
         ParameterType(call_.tool->parameters, key).is_declared();
}

}  // namespace relight::text
