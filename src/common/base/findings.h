#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <string_view>

namespace relight {

// Prints the lines of `relight doctor`, to which the command and each worker program contribute.
class Findings {
 public:
  void fine(std::string_view topic, std::string_view text) const { print("ok", topic, text); }
  // What limits Relight here but does not stop it. As with a problem, the text names the cure.
  void note(std::string_view topic, std::string_view text) const { print("note", topic, text); }
  void problem(std::string_view topic, std::string_view text) {
    print("PROBLEM", topic, text);
    has_problem_ = true;
  }

  int exit_status() const { return has_problem_ ? 1 : 0; }

 private:
  static void print(std::string_view verdict, std::string_view topic, std::string_view text) {
    fmt::print("{:9}{:10}{}\n", verdict, topic, text);
    std::fflush(stdout);
  }

  bool has_problem_ = false;
};

}  // namespace relight
