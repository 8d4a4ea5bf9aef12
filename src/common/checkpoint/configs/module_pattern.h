#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace relight::checkpoint {

// A regular expression in Python's syntax, which PEFT matches against the whole of a module's name
// or against all that follows one of its dots.
//
// It follows every way of matching at once and never backtracks. What is left to a hostile pattern
// is bounded by `steps`, which each call draws on, and which is negative once it has run out.
class ModulePattern {
 public:
  static constexpr size_t kLongestName = 127;

  // Flags, back references and atomic groups are errors.
  static Result<ModulePattern> parse(std::string_view text, int64_t& steps);

  // Meaningless if `steps` runs out.
  bool matches(std::string_view name, int64_t& steps) const;

 private:
  struct Node {
    enum class Kind : uint8_t {
      kCharacter,
      kSequence,
      kChoice,
      kRepeat,
      kStart,
      kEnd,
      kWordEdge,
      kAhead,
      kBehind,
    };

    Kind kind = Kind::kSequence;
    bool negated = false;  // For the last three.
    int32_t least = 0;
    int32_t most = 0;
    std::bitset<256> characters;
    std::vector<Node> parts;
  };
  class Parser;
  class Matcher;

  Node root_;
};

}  // namespace relight::checkpoint
