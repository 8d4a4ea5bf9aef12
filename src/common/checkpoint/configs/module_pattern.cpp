#include "common/checkpoint/configs/module_pattern.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "common/base/check.h"

namespace relight::checkpoint {
namespace {

using Characters = std::bitset<256>;

Characters characters_in(std::string_view ranges) {
  Characters set;
  for (size_t i = 0; i < ranges.size(); i += 2) {
    const auto last = static_cast<uint8_t>(ranges[i + 1]);
    for (int c = static_cast<uint8_t>(ranges[i]); c <= last; ++c) set.set(c);
  }
  return set;
}

const Characters& word_characters() {
  static const Characters set = characters_in("azAZ09__");
  return set;
}

// What \d and its like stand for.
std::optional<Characters> named_characters(char letter) {
  const char lower = static_cast<char>(letter | 0x20);
  if (lower != 'd' && lower != 'w' && lower != 's') return {};
  const Characters set =
      lower == 'w' ? word_characters() : characters_in(lower == 'd' ? "09" : "\t\r  ");
  return letter == lower ? set : ~set;
}

}  // namespace

class ModulePattern::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Result<Node> whole() {
    Node node = TRY(choice(0));
    if (!rest_.empty()) return fail("a parenthesis that it does not open");
    return node;
  }

 private:
  using Kind = Node::Kind;
  static constexpr int kDeepest = 32;
  static constexpr int32_t kAnyNumber = std::numeric_limits<int32_t>::max();

  static Error fail(std::string_view what) { return configuration_error("it has {}", what); }

  bool eat(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char next() { return std::exchange(rest_, rest_.substr(1))[0]; }

  Result<Node> choice(int depth) {
    if (depth > kDeepest) return fail("groups that nest too deeply");
    Node node{.kind = Kind::kChoice};
    do {
      Node& sequence = node.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(TRY(repeated(depth)));
      }
    } while (eat("|"));
    return node;
  }

  Result<Node> repeated(int depth) {
    if (quantifier()) return fail("a repetition of nothing, or of another");
    Node once = TRY(atom(depth));
    std::optional<Node> node = quantifier();
    if (!node) return once;
    if (node->least > node->most) return fail("a repetition with its bounds reversed");
    eat("?");  // Laziness changes which match is found, and not whether one is.
    node->parts.push_back(std::move(once));
    return *std::move(node);
  }

  std::optional<Node> quantifier() {
    const auto times = [](int32_t least, int32_t most) {
      return Node{.kind = Kind::kRepeat, .least = least, .most = most};
    };
    if (eat("*")) return times(0, kAnyNumber);
    if (eat("+")) return times(1, kAnyNumber);
    if (eat("?")) return times(0, 1);
    const std::string_view before = rest_;
    if (!rest_.starts_with("{}") && eat("{")) {
      const int32_t least = number(0);
      const int32_t most = eat(",") ? number(kAnyNumber) : least;
      if (eat("}")) return times(least, most);
    }
    rest_ = before;  // Any other brace stands for itself.
    return {};
  }

  int32_t number(int32_t absent) {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    int32_t value = digits.empty() ? absent : kAnyNumber;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    rest_.remove_prefix(digits.size());
    return value;
  }

  Result<Node> atom(int depth) {
    if (eat("(")) return group(depth);
    if (eat("^") || eat("\\A")) return Node{.kind = Kind::kStart};
    if (eat("$") || eat("\\Z")) return Node{.kind = Kind::kEnd};
    if (eat("\\b")) return Node{.kind = Kind::kWordEdge};
    if (eat("\\B")) return Node{.kind = Kind::kWordEdge, .negated = true};
    Node node{.kind = Kind::kCharacter};
    if (eat(".")) {
      node.characters.set();
    } else if (eat("[")) {
      node.characters = TRY(bracket());
    } else if (const std::optional<Characters> set = named_set()) {
      node.characters = *set;
    } else {
      node.characters.set(static_cast<uint8_t>(TRY(literal())));
    }
    return node;
  }

  Result<Node> group(int depth) {
    Node node;
    node.negated = rest_.starts_with("?!") || rest_.starts_with("?<!");
    if (eat("?=") || eat("?!")) {
      node.kind = Kind::kAhead;
    } else if (eat("?<=") || eat("?<!")) {
      node.kind = Kind::kBehind;
    } else if (eat("?P<")) {
      while (!rest_.empty() && next() != '>') {
      }
    } else if (!eat("?:") && eat("?")) {
      return fail("a flag or a kind of group that Relight does not support");
    }
    node.parts.push_back(TRY(choice(depth + 1)));
    if (!eat(")")) return fail("a parenthesis that it does not close");
    return node;
  }

  Result<Characters> bracket() {
    const bool negated = eat("^");
    Characters set;
    do {
      if (const std::optional<Characters> named = named_set()) {
        set |= *named;
        continue;
      }
      const char first = TRY(literal());
      char last = first;
      if (!rest_.starts_with("-]") && eat("-")) last = TRY(literal());
      if (last < first) return fail("a range with its ends reversed");
      set |= characters_in(std::string{first, last});
    } while (!eat("]"));
    return negated ? ~set : set;
  }

  std::optional<Characters> named_set() {
    if (rest_.size() < 2 || rest_[0] != '\\') return {};
    const std::optional<Characters> set = named_characters(rest_[1]);
    if (set) rest_.remove_prefix(2);
    return set;
  }

  Result<char> literal() {
    const bool escaped = eat("\\");
    if (rest_.empty()) return fail("an unfinished escape or bracket");
    const char c = next();
    if (escaped && c != '_' && word_characters()[static_cast<uint8_t>(c)]) {
      return fail("an escape that Relight does not support");
    }
    return c;
  }

  std::string_view rest_;
};

class ModulePattern::Matcher {
 public:
  // Bit i is the place before character i.
  using Places = __uint128_t;

  static constexpr Places place(size_t index) { return Places{1} << index; }

  Matcher(std::string_view name, int64_t& steps) : name_(name), steps_(steps) {}

  // Where a match of `node` can end, if it starts at any of `from`.
  Places ends(const Node& node, Places from) {
    using enum Node::Kind;
    if (from == 0 || --steps_ < 0) return 0;
    switch (node.kind) {
      case kCharacter:
        return those(from, [&](size_t at) { return is_in(node.characters, at); }) << 1;
      case kSequence:
        for (auto part = node.parts.begin(); part != node.parts.end() && from != 0; ++part) {
          from = ends(*part, from);
        }
        return from;
      case kChoice: {
        Places all = 0;
        for (const Node& part : node.parts) all |= ends(part, from);
        return all;
      }
      case kRepeat:
        return repeat(node, from);
      case kStart:
        return from & place(0);
      case kEnd:
        return from & place(name_.size());
      case kWordEdge:
      case kAhead:
      case kBehind:
        break;
    }
    return those(from, [&](size_t at) { return holds(node, at) != node.negated; });
  }

 private:
  template <typename Test>
  Places those(Places places, Test test) {
    Places passed = 0;
    for (; places != 0 && --steps_ >= 0; places &= places - 1) {
      const auto low = static_cast<uint64_t>(places);
      const size_t at = low != 0 ? std::countr_zero(low)
                                 : 64 + std::countr_zero(static_cast<uint64_t>(places >> 64));
      if (test(at)) passed |= place(at);
    }
    return passed;
  }

  bool is_in(const Characters& set, size_t at) const {
    return at < name_.size() && set[static_cast<uint8_t>(name_[at])];
  }

  bool holds(const Node& node, size_t at) {
    if (node.kind == Node::Kind::kAhead) return ends(node.parts[0], place(at)) != 0;
    if (node.kind == Node::Kind::kBehind) {
      return (ends(node.parts[0], place(at) | (place(at) - 1)) & place(at)) != 0;
    }
    return is_in(word_characters(), at) != (at > 0 && is_in(word_characters(), at - 1));
  }

  Places repeat(const Node& node, Places from) {
    // With more rounds than characters, one matches nothing, and can be done any number of times.
    const int32_t least = std::min(node.least, static_cast<int32_t>(name_.size()) + 1);
    for (int32_t i = 0; i < least && from != 0; ++i) from = ends(node.parts[0], from);
    Places all = from;
    for (int32_t i = node.least; i < node.most && from != 0; ++i) {
      from = ends(node.parts[0], from) & ~all;
      all |= from;
    }
    return all;
  }

  std::string_view name_;
  int64_t& steps_;
};

Result<ModulePattern> ModulePattern::parse(std::string_view text, int64_t& steps) {
  steps -= std::ssize(text) * static_cast<int64_t>(sizeof(Node));  // This bounds the memory too.
  if (steps < 0) return configuration_error("the patterns are too long");
  ModulePattern pattern;
  pattern.root_ = TRY(Parser(text).whole());
  return pattern;
}

bool ModulePattern::matches(std::string_view name, int64_t& steps) const {
  RELIGHT_CHECK(name.size() <= kLongestName);
  Matcher::Places starts = Matcher::place(0);
  for (size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
    starts |= Matcher::place(dot + 1);
  }
  return (Matcher(name, steps).ends(root_, starts) & Matcher::place(name.size())) != 0;
}

}  // namespace relight::checkpoint
