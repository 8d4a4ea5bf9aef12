#pragma once

#include <span>
#include <vector>

#include "worker/backend/cpu/context.h"

namespace relight::backend::cpu {

class PicturePasses final : public PictureOperations {
 public:
  explicit PicturePasses(Context& context) : context_(context) {}

  void put_views(Activations out, int32_t level, bool adds) override;
  void read_rows(std::span<float> values, Activations in) override;
  void clamp(Activations out, Activations in, const Clamp& clamp) override;

 private:
  Context& context_;
};

// The cosines and then the sines by which a row turns. They lie in the table or in `scratch`.
const float* angles_of(const Rope& rope, const SequenceSpan& sequence, int32_t position,
                       std::vector<float>& scratch);

}  // namespace relight::backend::cpu
