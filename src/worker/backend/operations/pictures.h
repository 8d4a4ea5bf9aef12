#pragma once

#include <cstdint>
#include <span>

#include "worker/backend/operands.h"

namespace relight::backend {

struct Clamp {
  float least = 0;
  float most = 0;
  int32_t first_output = 0;  // The rest of each row of `out` is left alone.
  bool then_gelu = false;    // Its tanh form.
};

// How values pass between the host and a step, and what only vision towers need. The first two may
// wait for the device if they have something to copy. Such a batch does not allow graphs.
class PictureOperations {
 public:
  virtual ~PictureOperations() = default;

  // Each row that lies in a view becomes that view's row of this level, or has it added.
  virtual void put_views(Activations out, int32_t level, bool adds) = 0;
  // Every row, end to end.
  virtual void read_rows(std::span<float> values, Activations in) = 0;

  // `out` may be `in`.
  virtual void clamp(Activations out, Activations in, const Clamp& clamp) = 0;
};

}  // namespace relight::backend
