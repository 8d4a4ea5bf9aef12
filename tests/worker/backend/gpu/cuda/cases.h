#pragma once

// Work that is large enough to reach the paths which only CUDA has.

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/worker/backend/gpu/cards.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {

// While it lasts the stand-in is a Hopper card. A real card stays what it is.
struct AsHopper : Variable {
  AsHopper() : Variable("RELIGHT_STAND_IN_CAPABILITY", "90") {}
};

class Paths : public Operations {};

// Otherwise a case fails with any of its trials, or it would test the plain kernel unnoticed.
inline bool trials_may_fail = false;

inline RigOptions with_rows(int32_t rows) {
  RigOptions options;
  options.config.max_rows = options.config.max_sequences = rows;
  return options;
}

inline Table first_rows(const Table& rows, int count) {
  return {rows.begin(), rows.begin() + count};
}

// Each case's `run` gives the results for its first rows, or for attention its last.

class LinearCase {
 public:
  LinearCase(const Target& target, const Form& form, int outputs, const Table& rows,
             Vault* vault = nullptr);

  Table run(int count);
  Table expected(const Table& rows) const;

 private:
  Random random_{2};
  Rig rig_;
  TestMatrix matrix_;
  const Weight* weight_;
  Input in_;
  Activations out_;
};

class MixtureCase {
 public:
  struct Shape {
    int experts = 0;
    int top_k = 0;
    int hidden = 0;
    int wide = 0;
    int rows = 0;
  };

  MixtureCase(const Target& target, const Form& form, const Shape& shape);

  Table run(int count);
  Table expected() const;

 private:
  Random random_{3};
  Table rows_;
  Rig rig_;
  reference::Mixture plain_;
  Experts experts_;
  Input in_;
};

// One sequence, which is stored whole before any of it is attended to.
class AttentionCase {
 public:
  AttentionCase(const Target& target, const Attention& attention, int32_t length,
                bool fp8_cache = false, int32_t pool_blocks = 200);

  // The `count` rows before `end`, which is the sequence's if it is 0.
  Table run(int32_t count, int32_t end = 0);
  // Checks its last rows against the reference, for each of these counts.
  void expect_right(std::initializer_list<int32_t> counts);
  void expect_damage_to_show();

 private:
  void step(int32_t count, int32_t end, FunctionRef<void()> forward);

  double tolerance_;
  Attention attention_;
  reference::AttentionWeights plain_;
  Table qkv_;
  Rig rig_;
  Input in_;
  Activations out_;
  std::vector<int32_t> blocks_;
};

}  // namespace relight::backend::test
