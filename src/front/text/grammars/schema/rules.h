#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace relight::text::schema {

// A Lark grammar in the making. What it prints has only the alternatives that can be finished, so a
// reply never enters a dead end.
class Rules {
 public:
  using Id = size_t;

  static std::string name(Id rule);

  Id add_rule();
  // `needs` are the rules that `text` names.
  void add_alternative(Id rule, std::string text, std::vector<Id> needs = {});
  // Gives a name to an expression. Equal expressions get the same one.
  const std::string& terminal(const std::string& expression);
  // Printed as it is.
  void add_definition(const std::string& line) { definitions_ += line + "\n"; }

  // Call it after the last addition, and before the two below.
  void prune();
  // The rules that keep `start` from being finished, from it inwards. Empty if it can be.
  std::vector<Id> obstacles(Id start) const;
  std::string print(Id start) const;

 private:
  struct Alternative {
    std::string text;
    std::vector<Id> needs;
  };
  struct Rule {
    std::vector<Alternative> alternatives;
    bool can_finish = false;
  };

  bool can_finish(const Alternative& alternative) const;

  std::vector<Rule> rules_;
  std::map<std::string, std::string> terminals_;
  std::string definitions_;
};

}  // namespace relight::text::schema
