#include "front/text/templates/regrouping.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "front/text/json_fields.h"

namespace relight::text {
namespace {

using LateSystem = TemplateTraits::LateSystem;

bool is_prose(const ContentPart& part) { return part.kind == ContentPart::Kind::kText; }

bool says_nothing(const Turn& turn) {
  return turn.calls.empty() && !turn.has_pictures() &&
         std::ranges::all_of(turn.parts, [](const ContentPart& part) { return part.text.empty(); });
}

// The later turn's text starts a new paragraph.
void absorb(Turn& turn, Turn later) {
  auto rest = later.parts.begin();
  if (!turn.parts.empty() && rest != later.parts.end() && is_prose(turn.parts.back()) &&
      is_prose(*rest)) {
    std::string& text = turn.parts.back().text;
    if (!text.empty() && !rest->text.empty()) text += "\n\n";
    text += (rest++)->text;
  }
  std::move(rest, later.parts.end(), std::back_inserter(turn.parts));
  if (later.reasoning) turn.reasoning = std::move(later.reasoning);
  if (!later.calls.empty()) turn.calls = std::move(later.calls);
}

void merge_opening_instructions(Turns& turns) {
  const auto end = std::ranges::find_if_not(turns, &Turn::instructs);
  if (end - turns.begin() < 2) return;
  for (Turn& later : std::span(turns.begin() + 1, end)) absorb(turns.front(), std::move(later));
  turns.front().is_one_text = true;
  turns.erase(turns.begin() + 1, end);
}

// The tags are those that Claude Code uses where an API has no such turns, so models know them.
void turn_into_reminder(Turn& turn) {
  std::vector<ContentPart>& parts = turn.parts;
  if (parts.empty() || !is_prose(parts.front())) parts.emplace(parts.begin());
  if (!is_prose(parts.back())) parts.emplace_back();
  parts.front().text.insert(0, "<system-reminder>\n");
  parts.back().text += "\n</system-reminder>";
  turn.role = "user";
}

// After a tool's result, a turn of the user's would make many templates drop the reasoning so far.
Turns fold_late_instructions(Turns turns) {
  Turns folded;
  for (Turn& turn : turns) {
    if (turn.instructs() && !folded.empty()) {
      turn_into_reminder(turn);
      if (Turn& before = folded.back(); before.role == "user" || before.role == "tool") {
        before.is_one_text |= turn.parts.size() > 1;
        absorb(before, std::move(turn));
        continue;
      }
    }
    folded.push_back(std::move(turn));
  }
  return folded;
}

bool cannot_follow(const Turn& before, const Turn& turn, const TemplateTraits& traits) {
  if (before.role == "tool") return turn.role == "user" && !traits.user_after_result;
  return before.role == turn.role && before.calls.empty() && !traits.repeated_roles;
}

Turns alternate_roles(Turns turns, const TemplateTraits& traits) {
  Turns merged;
  for (Turn& turn : turns) {
    const bool is_void = !traits.repeated_roles && turn.role == "assistant" && says_nothing(turn);
    if (!merged.empty() && cannot_follow(merged.back(), turn, traits)) {
      absorb(merged.back(), std::move(turn));
    } else if (merged.empty() || !is_void) {
      merged.push_back(std::move(turn));
    }
  }
  return merged;
}

// Each call becomes a turn of its own, followed by its result.
void append_call_by_call(Turn caller, std::span<Turn> results, Turns& out) {
  const json::array calls = std::exchange(caller.calls, {});
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < calls.size(); ++i) places[string_or_empty(field(calls[i], "id"))] = i;
  if (places.size() < calls.size()) places.clear();  // The ids repeat, so only order can tell.

  std::vector<Turns> answers(calls.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const auto found = places.find(results[i].call_id.value_or(""));
    const size_t place = found != places.end() ? found->second : std::min(i, calls.size() - 1);
    answers[place].push_back(std::move(results[i]));
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    out.push_back(std::exchange(caller, Turn{.role = "assistant"}));
    out.back().calls = json::array(1, calls[i]);
    std::ranges::move(answers[i], std::back_inserter(out));
  }
}

Turns split_parallel_calls(Turns turns) {
  Turns split;
  for (auto next = turns.begin(); next != turns.end();) {
    Turn& turn = *next++;
    if (turn.calls.size() < 2) {
      split.push_back(std::move(turn));
      continue;
    }
    const auto first_result = next;
    while (next != turns.end() && next->role == "tool") ++next;
    append_call_by_call(std::move(turn), std::span(first_result, next), split);
  }
  return split;
}

Turns split_text_from_calls(Turns turns) {
  Turns split;
  for (Turn& turn : turns) {
    Turn caller{.role = turn.role, .calls = std::exchange(turn.calls, {})};
    if (caller.calls.empty() || !says_nothing(turn)) split.push_back(std::move(turn));
    if (!caller.calls.empty()) split.push_back(std::move(caller));
  }
  return split;
}

// Whether there were any.
bool rename_developer_turns(Turns& turns) {
  bool renamed = false;
  for (Turn& turn : turns) {
    if (turn.role != "developer") continue;
    turn.role = "system";
    renamed = true;
  }
  return renamed;
}

void drop_empty_instructions(Turns& turns) {
  const auto is_empty = [](const Turn& turn) { return turn.instructs() && says_nothing(turn); };
  if (!std::ranges::all_of(turns, is_empty)) std::erase_if(turns, is_empty);
}

}  // namespace

Turns regroup(Turns turns, const TemplateTraits& traits, bool translated) {
  const bool renamed = !traits.developer_role && rename_developer_turns(turns);
  if (translated) {
    drop_empty_instructions(turns);
    for (Turn& turn : turns) turn.is_one_text = turn.instructs();
  } else if (renamed) {
    std::ranges::stable_partition(turns, &Turn::instructs);  // As vLLM does.
  }

  const bool folds = translated ? traits.late_system != LateSystem::kInPlace
                                : traits.late_system == LateSystem::kDropped && traits.system_role;
  if (renamed || folds) merge_opening_instructions(turns);
  if (folds) turns = fold_late_instructions(std::move(turns));
  if (translated) {
    if (!traits.system_role && turns.front().instructs()) turns.front().role = "user";
    turns = alternate_roles(std::move(turns), traits);
  }
  if (!traits.text_beside_calls) turns = split_text_from_calls(std::move(turns));
  if (!traits.parallel_calls) turns = split_parallel_calls(std::move(turns));
  return turns;
}

}  // namespace relight::text
