#include "front/text/grammars/schema/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

namespace relight::text::schema {
namespace {

using Bound = Numbers::Bound;
using Spellings = std::vector<std::string>;

constexpr size_t kSignificantDigits = 20;
constexpr int kLargestExponent = 40;
// Where an open range ends. Each digit of a multiple costs a terminal for each remainder.
constexpr Numbers::Value kLargestMagnitude = 1e40L;
constexpr Numbers::Value kLargestMultiple = 1e20L;

// A magnitude's digits before and after the point.
std::pair<std::string, std::string> digits_of(Numbers::Value value) {
  std::array<char, 400> buffer{};
  const auto print = [&](auto number) {
    return std::to_chars(buffer.begin(), buffer.end(), number, std::chars_format::fixed).ptr;
  };
  const std::string text(buffer.data(), value == std::floor(value)
                                            ? print(std::abs(value))
                                            : print(static_cast<double>(value)));
  const size_t point = text.find('.');
  return {text.substr(0, point), point == std::string::npos ? "" : text.substr(point + 1)};
}

// The multiples of `units`, in numbers that have `decimals` digits after the point.
struct Grid {
  uint64_t units = 1;
  size_t decimals = 0;
};

Result<Grid> grid_of(const std::vector<Numbers::Value>& divisors) {
  constexpr uint64_t kMostUnits = uint64_t{1} << 56;
  Grid grid;
  for (const auto divisor : divisors) {
    grid.decimals = std::max(grid.decimals, digits_of(divisor).second.size());
  }
  for (const auto divisor : divisors) {
    auto [whole, fraction] = digits_of(divisor);
    fraction.resize(grid.decimals, '0');
    whole += fraction;
    uint64_t units = kMostUnits;
    std::from_chars(whole.data(), whole.data() + whole.size(), units);
    units /= std::gcd(units, grid.units);
    if (units >= kMostUnits / grid.units) return invalid_request("", "'multipleOf' is too large");
    grid.units *= units;
  }
  return grid;
}

// Spells the magnitudes on a grid between two bounds, by deciding one digit after another.
class DigitWalk {
 public:
  DigitWalk(Grid grid, Rules& rules) : grid_(grid), rules_(rules) {}

  Spellings between(Bound low, Bound high) {
    const Edge first = edge_of(low, true);
    const Edge last = edge_of(high, false);
    while (place_values_.size() < last.digits.size()) {
      place_values_.push_back((place_values_.empty() ? 1 : place_values_.back() * 10) %
                              grid_.units);
    }
    Spellings spellings;
    for (size_t length = first.digits.size(); length <= last.digits.size(); ++length) {
      low_ = length == first.digits.size() ? first : Edge{"1" + std::string(length - 1, '0')};
      high_ = length == last.digits.size() ? last : Edge{std::string(length, '9')};
      if (const Rest all = rest(length, true, true, 0)) spellings.push_back(*all);
    }
    return spellings;
  }

 private:
  struct Edge {
    std::string digits;  // Without the point.
    bool excluded = false;
  };
  using Rest = std::optional<std::string>;  // An expression, if the number can be finished.

  Edge edge_of(Bound bound, bool is_low) const {
    auto [whole, fraction] = digits_of(bound.value);
    const bool is_cut = fraction.size() > grid_.decimals;
    fraction.resize(grid_.decimals, '0');
    return {whole + fraction, is_cut ? is_low : bound.excluded};
  }

  static bool ends_in(const Edge& edge, size_t count, char digit) {
    return edge.digits.find_first_not_of(digit, edge.digits.size() - count) == std::string::npos;
  }

  // The last `left` digits. So far the number equals the low bound, the high one, both or neither,
  // and with zeros for the rest it would leave `remainder`.
  Rest rest(size_t left, bool at_low, bool at_high, uint64_t remainder) {
    at_low = at_low && (low_.excluded || !ends_in(low_, left, '0'));
    at_high = at_high && (high_.excluded || !ends_in(high_, left, '9'));
    if (at_low || at_high) return branch(left, at_low, at_high, remainder);
    if (grid_.units == 1) return any_digits(left);
    if (remainder != 0 && grid_.units - remainder >= std::pow(10.0L, left)) return std::nullopt;
    const auto known = unbounded_.find({left, remainder});
    if (known != unbounded_.end()) return known->second;
    return unbounded_[{left, remainder}] = branch(left, false, false, remainder);
  }

  std::string any_digits(size_t left) const {
    if (left == 0) return "";
    if (left < grid_.decimals) return fmt::format("/[0-9]{{0,{}}}/", left);
    if (grid_.decimals == 0) return fmt::format("/[0-9]{{{}}}/", left);
    return fmt::format(R"(/[0-9]{{{}}}(\.[0-9]{{1,{}}})?/)", left - grid_.decimals, grid_.decimals);
  }

  Rest branch(size_t left, bool at_low, bool at_high, uint64_t remainder) {
    const bool may_end =
        remainder == 0 && !at_low && !(at_high && high_.excluded && ends_in(high_, left, '0'));
    if (left == 0) return may_end ? Rest("") : std::nullopt;

    const int least = at_low ? low_.digits[low_.digits.size() - left] - '0' : 0;
    const int most = at_high ? high_.digits[high_.digits.size() - left] - '0' : 9;
    std::map<std::string, std::string> digits_before;
    for (int digit = least; digit <= most; ++digit) {
      const Rest next = rest(left - 1, at_low && digit == least, at_high && digit == most,
                             (remainder + digit * place_values_[left - 1]) % grid_.units);
      if (next) digits_before[*next] += static_cast<char>('0' + digit);
    }
    if (digits_before.empty()) return std::nullopt;

    Spellings options;
    for (const auto& [next, digits] : digits_before) {
      options.push_back(fmt::format("/[{}]/ {}", digits, next));
    }
    return rules_.terminal(fmt::format("({}({})){}", left == grid_.decimals ? R"("." )" : "",
                                       fmt::join(options, " | "),
                                       may_end && left <= grid_.decimals ? "?" : ""));
  }

  Grid grid_;
  Rules& rules_;
  std::vector<uint64_t> place_values_;  // Modulo the grid's units, the last digit's first.
  Edge low_;
  Edge high_;
  std::map<std::pair<size_t, uint64_t>, Rest> unbounded_;
};

// Such as 2.5e-7, for each power of ten whose whole decade is within the bounds.
void add_exponent_form(Spellings& spellings, double low, double high) {
  const auto power = [](int exponent) { return std::stod(fmt::format("1e{}", exponent)); };
  Spellings exponents;
  for (int exponent = -kLargestExponent; exponent <= kLargestExponent; ++exponent) {
    if (power(exponent) < low || power(exponent + 1) > high) continue;
    exponents.push_back(fmt::format("{}0?{}", exponent < 0 ? "-" : R"(\+?)", std::abs(exponent)));
  }
  if (exponents.empty()) return;
  spellings.push_back(fmt::format(R"(/[1-9](\.[0-9]{{1,{}}})?[eE]({})/)", kSignificantDigits,
                                  fmt::join(exponents, "|")));
}

// The nearest double inside a bound. Rounding is monotonic, so text beyond it reads as beyond it.
double nearest_inside(Bound bound, double towards) {
  const auto nearest = static_cast<double>(bound.value);
  const bool is_outside = towards > 0 ? nearest < bound.value : nearest > bound.value;
  return is_outside || (bound.excluded && nearest == bound.value) ? std::nextafter(nearest, towards)
                                                                  : nearest;
}

Spellings spell_magnitudes(Bound low, Bound high, const std::optional<Grid>& grid, Rules& rules) {
  const auto largest = grid && grid->units > 1 ? kLargestMultiple : kLargestMagnitude;
  if (const auto end = std::max(largest, low.value * 10); high.value > end) high = {end};
  if (low.value > high.value) return {};
  if (grid) return DigitWalk(*grid, rules).between(low, high);

  const double least = nearest_inside(low, HUGE_VAL);
  const double most = nearest_inside(high, -HUGE_VAL);
  if (least > most) return {};
  const size_t zeros = most > 0 && most < 1 ? digits_of(most).second.find_first_not_of('0') : 0;
  Spellings spellings =
      DigitWalk({.decimals = zeros + kSignificantDigits}, rules).between({least}, {most});
  add_exponent_form(spellings, least, most);
  return spellings;
}

}  // namespace

Result<std::vector<std::string>> spell_numbers(const Numbers& numbers, Rules& rules) {
  const auto& [low, high, divisors] = numbers;
  const std::optional<Grid> grid =
      divisors.empty() ? std::nullopt : std::optional(TRY(grid_of(divisors)));
  const bool is_any_integer = grid && grid->units == 1 && grid->decimals == 0;
  if (low.value == high.value && (!grid || (is_any_integer && std::fmod(low.value, 1) == 0))) {
    return Spellings{fmt::format(R"("{}")", spell_number(low.value))};
  }
  if (std::isinf(low.value) && std::isinf(high.value) && (!grid || is_any_integer)) {
    return Spellings{grid ? "/-?(0|[1-9][0-9]*)/"
                          : R"(/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-2]?[0-9]{1,2})?/)"};
  }
  Spellings spellings = spell_magnitudes(low.value < 0 ? Bound() : low, high, grid, rules);
  const Bound nearest = high.value < 0 ? Bound{-high.value, high.excluded} : Bound{0, true};
  for (const std::string& magnitude :
       spell_magnitudes(nearest, {-low.value, low.excluded}, grid, rules)) {
    spellings.push_back(R"("-" )" + magnitude);
  }
  return spellings;
}

std::string spell_number(Numbers::Value value) {
  if (value != std::floor(value) || std::abs(value) >= 0x1p64L) {
    return fmt::format("{}", static_cast<double>(value));
  }
  return fmt::format("{}{}", value < 0 ? "-" : "", static_cast<uint64_t>(std::abs(value)));
}

}  // namespace relight::text::schema
