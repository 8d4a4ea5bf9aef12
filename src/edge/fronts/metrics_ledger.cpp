#include "edge/fronts/metrics_ledger.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <utility>

namespace relight::edge {
namespace {

// While new weights take over from old, both hold requests.
bool adds_up(std::string_view gauge) {
  return gauge.starts_with("vllm:num_requests_") || gauge == "relight:request_memory_bytes";
}

std::string_view without_bound(std::string_view series) {
  return series.substr(0, series.rfind(R"(,le=")"));
}

}  // namespace

void Exposition::Family::add(const std::string& series, double value) {
  const auto [place, is_new] = values.try_emplace(series, value);
  if (is_new) {
    order.push_back(series);
  } else if (is_cumulative || adds_up(name)) {
    place->second += value;
  }
}

Exposition::Family& Exposition::find_or_add(std::string_view name) {
  const auto found = std::ranges::find(families_, name, &Family::name);
  return found != families_.end() ? *found
                                  : families_.emplace_back(Family{.name = std::string(name)});
}

void Exposition::add_text(std::string_view text) {
  constexpr std::string_view kHelp = "# HELP ";
  constexpr std::string_view kType = "# TYPE ";
  Family* family = nullptr;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.starts_with(kHelp) || line.starts_with(kType)) {
      const std::string_view rest = line.substr(kHelp.size());
      family = &find_or_add(rest.substr(0, rest.find(' ')));
      if (family->comments.find(kType) == std::string::npos) family->comments.append(line) += '\n';
      if (line.starts_with(kType))
        family->is_cumulative = line.ends_with(" counter") || line.ends_with(" histogram");
    } else if (const size_t space = line.rfind(' ');
               family != nullptr && space != std::string_view::npos) {
      family->add(std::string(line.substr(0, space)),
                  std::strtod(std::string(line.substr(space)).c_str(), nullptr));
    }
  }
}

void Exposition::add(const Exposition& other) {
  for (const Family& theirs : other.families_) {
    Family& ours = find_or_add(theirs.name);
    ours.comments = theirs.comments;
    ours.is_cumulative = theirs.is_cumulative;
    for (const std::string& series : theirs.order) ours.add(series, theirs.values.at(series));
  }
}

void Exposition::raise(std::string_view family, double amount) {
  const auto found = std::ranges::find(families_, family, &Family::name);
  if (found != families_.end() && !found->order.empty())
    found->values.at(found->order.front()) += amount;
}

std::string Exposition::text() const {
  std::string text;
  for (const Family& family : families_) {
    text += family.comments;
    for (const std::string& series : family.order) {
      fmt::format_to(std::back_inserter(text), "{} {}\n", series, family.values.at(series));
    }
  }
  return text;
}

void MetricsLedger::retire(std::string_view text) {
  if (text.empty()) return;
  const std::string_view last[] = {text};
  for (const Exposition::Family& family : report(last).families_) {
    if (!family.is_cumulative) continue;
    for (const auto& [series, value] : family.values) retired_[series] = value;
  }
  latest_ = text;
}

Exposition MetricsLedger::report(std::span<const std::string_view> live) const {
  Exposition all;
  for (const std::string_view text : live) all.add_text(text);
  const bool has_front = !all.families_.empty();
  if (!has_front) all.add_text(latest_);

  for (Exposition::Family& family : all.families_) {
    std::string_view histogram;
    double earlier = 0;
    for (const std::string& series : family.order) {
      double& value = family.values.at(series);
      if (!has_front && (family.is_cumulative || family.name == "relight:serving")) value = 0;
      if (!family.is_cumulative) continue;
      // A longer context brings new buckets, each of which holds what the one below it did.
      if (std::exchange(histogram, without_bound(series)) != without_bound(series)) earlier = 0;
      if (const auto found = retired_.find(series); found != retired_.end())
        earlier = std::max(earlier, found->second);
      value += earlier;
    }
  }
  return all;
}

std::string label_value(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

}  // namespace relight::edge
