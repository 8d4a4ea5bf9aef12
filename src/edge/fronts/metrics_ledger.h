#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace relight::edge {

// Metrics in Prometheus's text format, as several fronts' may be joined.
class Exposition {
 public:
  // A series that both have is added up if it counts, and else keeps the value that it has.
  void add_text(std::string_view text);
  void add(const Exposition& other);
  // To the family's first series, if there is one.
  void raise(std::string_view family, double amount);

  std::string text() const;

 private:
  friend class MetricsLedger;

  struct Family {
    std::string name;
    std::string comments;
    bool is_cumulative = false;
    std::vector<std::string> order;
    std::map<std::string, double, std::less<>> values;  // By name and labels.

    void add(const std::string& series, double value);
  };

  Family& find_or_add(std::string_view name);

  std::vector<Family> families_;
};

// Keeps one model's counters from going backwards when its fronts do.
class MetricsLedger {
 public:
  // The last metrics that were read from a front that has gone.
  void retire(std::string_view text);

  // With no live front, gauges stay as they last were, but `relight:serving` is 0.
  Exposition report(std::span<const std::string_view> live) const;

 private:
  std::map<std::string, double, std::less<>> retired_;
  std::string latest_;
};

// In quotes.
std::string label_value(std::string_view text);

}  // namespace relight::edge
