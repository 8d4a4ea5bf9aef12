#include "front/text/grammars/schema/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace relight::text::schema {

std::string Rules::name(Id rule) { return fmt::format("r{}", rule); }

Rules::Id Rules::add_rule() {
  rules_.emplace_back();
  return rules_.size() - 1;
}

void Rules::add_alternative(Id rule, std::string text, std::vector<Id> needs) {
  rules_[rule].alternatives.push_back({std::move(text), std::move(needs)});
}

const std::string& Rules::terminal(const std::string& expression) {
  const auto [entry, is_new] = terminals_.try_emplace(expression);
  if (is_new) {
    entry->second = fmt::format("T{}", terminals_.size());
    add_definition(fmt::format("{}: {}", entry->second, expression));
  }
  return entry->second;
}

bool Rules::can_finish(const Alternative& alternative) const {
  return std::ranges::all_of(alternative.needs, [&](Id need) { return rules_[need].can_finish; });
}

void Rules::prune() {
  std::vector<std::vector<std::pair<Id, const Alternative*>>> users(rules_.size());
  std::vector<std::pair<Id, const Alternative*>> to_try;
  for (Id rule = 0; rule < rules_.size(); ++rule) {
    for (const Alternative& alternative : rules_[rule].alternatives) {
      for (const Id need : alternative.needs) users[need].emplace_back(rule, &alternative);
      if (alternative.needs.empty()) to_try.emplace_back(rule, &alternative);
    }
  }
  while (!to_try.empty()) {
    const auto [rule, alternative] = to_try.back();
    to_try.pop_back();
    if (rules_[rule].can_finish || !can_finish(*alternative)) continue;
    rules_[rule].can_finish = true;
    to_try.insert(to_try.end(), users[rule].begin(), users[rule].end());
  }
}

std::vector<Rules::Id> Rules::obstacles(Id start) const {
  std::vector<Id> chain;
  std::vector<bool> is_in_chain(rules_.size());
  for (Id rule = start; !rules_[rule].can_finish && !is_in_chain[rule];) {
    chain.push_back(rule);
    is_in_chain[rule] = true;
    if (rules_[rule].alternatives.empty()) break;
    rule = *std::ranges::find_if(rules_[rule].alternatives.back().needs,
                                 [&](Id need) { return !rules_[need].can_finish; });
  }
  return chain;
}

std::string Rules::print(Id start) const {
  std::string lark = fmt::format("start: {}\n", name(start));
  for (Id rule = 0; rule < rules_.size(); ++rule) {
    std::vector<std::string_view> texts;
    for (const Alternative& alternative : rules_[rule].alternatives) {
      if (can_finish(alternative)) texts.push_back(alternative.text);
    }
    if (!texts.empty()) lark += fmt::format("{}: {}\n", name(rule), fmt::join(texts, " | "));
  }
  return lark + definitions_;
}

}  // namespace relight::text::schema
