#include "front/text/grammars/gbnf.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace relight::text {
namespace {

constexpr int kMaxNesting = 24;  // llguidance's own parser stops a little deeper.

struct Node {
  enum class Kind : uint8_t { kPattern, kReference, kSequence, kChoice, kRepeat };

  Kind kind;
  std::string text;  // A Lark atom, or a repeat's operator.
  size_t rule = 0;   // Of a reference.
  std::vector<Node> children;
};

struct Rule {
  std::string_view name;
  std::optional<Node> body;
  std::vector<size_t> users;  // The rule around each reference to this one.
  size_t references = 0;      // In its body.
};

class GbnfParser {
 public:
  explicit GbnfParser(std::string_view source) : source_(source), rest_(source) {}

  bool at_definition() {
    skip_blanks();
    const std::string_view start = rest_;
    const bool found = !name().empty() && eat("::=");
    rest_ = start;
    return found;
  }

  // The first rule is the root.
  Result<std::vector<Rule>> rules() {
    number("root");
    for (skip_blanks(); !rest_.empty(); skip_blanks()) {
      if (!at_definition()) return expected("a rule");
      current_ = number(name());
      eat("::=");
      if (rules_[current_].body) {
        return invalid_request("", "the rule '{}' is defined twice", rules_[current_].name);
      }
      Node body = TRY(choice(0));
      rules_[current_].body = std::move(body);
    }
    for (const Rule& rule : rules_) {
      if (!rule.body) return invalid_request("", "the rule '{}' is not defined", rule.name);
    }
    return std::move(rules_);
  }

 private:
  Result<Node> choice(int depth) {
    if (depth > kMaxNesting) return expected("fewer nested groups");
    Node node{.kind = Node::Kind::kChoice};
    do {
      Node sequence{.kind = Node::Kind::kSequence};
      while (!at_definition() && !rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.children.push_back(TRY(repeated(depth)));
      }
      node.children.push_back(std::move(sequence));
    } while (eat("|"));
    return node;
  }

  Result<Node> repeated(int depth) {
    Node node = TRY(atom(depth));
    for (skip_blanks(); rest_.substr(0, 1).find_first_of("*+?{") == 0; skip_blanks()) {
      if (++depth > kMaxNesting) return expected("fewer operators in a row");
      const size_t end = rest_[0] == '{' ? rest_.find_first_not_of("0123456789, ", 1) : 0;
      if (end > 0 && (end == rest_.npos || rest_[end] != '}')) return expected("counts and '}'");
      Node repeat{.kind = Node::Kind::kRepeat, .text = std::string(take(end + 1))};
      repeat.children.push_back(std::move(node));
      node = std::move(repeat);
    }
    return node;
  }

  Result<Node> atom(int depth) {
    if (eat("(")) {
      Node group = TRY(choice(depth + 1));
      if (!eat(")")) return expected("')'");
      return group;
    }
    if (eat("\"")) return pattern(TRY(characters('"')));
    if (eat("'")) return pattern(TRY(characters('\'')));
    if (eat("[^")) return pattern("[^" + TRY(characters(']')) + "]");
    if (eat("[")) return pattern("[" + TRY(characters(']')) + "]");
    if (eat(".")) return pattern("(?s:.)");
    const std::string_view target = name();
    if (target.empty()) return expected("a string, a class, a group or a rule's name");
    const size_t rule = number(target);
    rules_[rule].users.push_back(current_);
    ++rules_[current_].references;
    return Node{.kind = Node::Kind::kReference, .rule = rule};
  }

  static Node pattern(const std::string& regex) {
    return {.kind = Node::Kind::kPattern, .text = regex.empty() ? "\"\"" : "/" + regex + "/"};
  }

  // The inside of a string or a class, for a regular expression.
  Result<std::string> characters(char closer) {
    std::string regex;
    while (!rest_.starts_with(closer)) {
      if (rest_.empty()) return expected(fmt::format("a closing {}", closer));
      const auto c = static_cast<unsigned char>(take(1)[0]);
      const bool is_range = closer == ']' && c == '-' && !regex.empty() && !rest_.starts_with(']');
      if (is_range || c >= 0x80 || std::isalnum(c) != 0) {
        regex += static_cast<char>(c);
      } else {
        regex += fmt::format("\\x{{{:X}}}", c == '\\' ? TRY(escape()) : c);
      }
    }
    take(1);
    return regex;
  }

  Result<uint32_t> escape() {
    constexpr std::string_view kLetters = "abtnvfr";  // Codes 7 to 13.
    const unsigned char c = rest_.empty() ? 0 : take(1)[0];
    if (std::ispunct(c) != 0) return c;
    if (const size_t index = kLetters.find(c); index != kLetters.npos) return 7 + index;
    const size_t length = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    const std::string_view digits = take(length);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, 16).ptr;
    if (length == 0 || static_cast<size_t>(end - digits.begin()) != length) {
      return expected("a known escape");
    }
    return code;
  }

  std::string_view name() {
    const auto* end = std::ranges::find_if(
        rest_, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '_'; });
    return take(end - rest_.begin());
  }

  size_t number(std::string_view name) {
    const auto [entry, is_new] = numbers_.emplace(name, rules_.size());
    if (is_new) rules_.push_back({.name = name});
    return entry->second;
  }

  void skip_blanks() {
    take(rest_.find_first_not_of(" \t\r\n"));
    while (rest_.starts_with('#')) {
      take(rest_.find('\n'));
      take(rest_.find_first_not_of(" \t\r\n"));
    }
  }

  bool eat(std::string_view word) {
    skip_blanks();
    return rest_.starts_with(word) && !take(word.size()).empty();
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Error expected(std::string_view what) const {
    return invalid_request("", "expected {} on line {}", what,
                           1 + std::count(source_.begin(), rest_.begin(), '\n'));
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Rule> rules_;
  std::map<std::string_view, size_t> numbers_;
  size_t current_ = 0;
};

// Which rules never lead to a cycle, and so are regular.
std::vector<bool> find_regular(const std::vector<Rule>& rules) {
  std::vector<bool> regular(rules.size());
  std::vector<size_t> unresolved;
  std::vector<size_t> ready;
  for (const Rule& rule : rules) {
    if (rule.references == 0) ready.push_back(unresolved.size());
    unresolved.push_back(rule.references);
  }
  while (!ready.empty()) {
    const size_t rule = ready.back();
    ready.pop_back();
    regular[rule] = true;
    for (const size_t user : rules[rule].users) {
      if (--unresolved[user] == 0) ready.push_back(user);
    }
  }
  return regular;
}

class GbnfWriter {
 public:
  explicit GbnfWriter(const std::vector<Rule>& rules)
      : rules_(rules), regular_(find_regular(rules)) {}

  std::string write() && {
    lark_ = "start: " + name(0) + "\n";
    for (size_t rule = 0; rule < rules_.size(); ++rule) {
      define(name(rule), expression(*rules_[rule].body, regular_[rule]));
    }
    return std::move(lark_);
  }

 private:
  std::string expression(const Node& node, bool in_terminal) {
    switch (node.kind) {
      case Node::Kind::kPattern:
        return node.text;
      case Node::Kind::kReference:
        return name(node.rule);
      case Node::Kind::kRepeat:
        return "(" + expression(node.children[0], in_terminal) + node.text + ")";
      case Node::Kind::kSequence:
        return in_terminal ? terminal_sequence(node.children) : sequence(node.children);
      case Node::Kind::kChoice:
        break;
    }
    std::string options;
    for (const Node& option : node.children) {
      options += (options.empty() ? "(" : " |") + expression(option, in_terminal);
    }
    return options + ")";
  }

  // Each run of regular items is one terminal: the fewer the lexemes, the faster a mask, and the
  // fewer the places where the lexer's greed decides.
  std::string sequence(std::span<const Node> items) {
    std::string text = items.empty() ? " \"\"" : "";
    while (!items.empty()) {
      const size_t run =
          std::ranges::find_if_not(items, [&](const Node& item) { return is_regular(item); }) -
          items.begin();
      if (run == 0) {
        text += " " + expression(items[0], false);
      } else {
        const std::string terminal = fmt::format("RUN_{}", runs_++);
        define(terminal, terminal_sequence(items.first(run)));
        text += " " + terminal;
      }
      items = items.subspan(std::max<size_t>(run, 1));
    }
    return text;
  }

  std::string terminal_sequence(std::span<const Node> items) {
    std::string text = items.empty() ? " \"\"" : "";
    for (const Node& item : items) text += " " + expression(item, true);
    return text;
  }

  bool is_regular(const Node& node) const {
    if (node.kind == Node::Kind::kReference) return regular_[node.rule];
    return std::ranges::all_of(node.children, [&](const Node& child) { return is_regular(child); });
  }

  std::string name(size_t rule) const {
    return (regular_[rule] ? "RULE_" : "rule_") + std::to_string(rule);
  }

  void define(const std::string& name, const std::string& body) {
    lark_ += name + ": " + body + "\n";
  }

  const std::vector<Rule>& rules_;
  std::vector<bool> regular_;
  std::string lark_;
  size_t runs_ = 0;
};

}  // namespace

bool is_gbnf(std::string_view grammar) { return GbnfParser(grammar).at_definition(); }

Result<std::string> gbnf_to_lark(std::string_view grammar) {
  const std::vector<Rule> rules = TRY(GbnfParser(grammar).rules());
  return GbnfWriter(rules).write();
}

}  // namespace relight::text
