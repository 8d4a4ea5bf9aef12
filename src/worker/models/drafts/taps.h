#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/models/network.h"

namespace relight::models {

// Copies of the stream as it enters some layers, which go down the pipeline to a draft head.
class Taps {
 public:
  struct Tap {
    int32_t layer = 0;  // One past the last stands for the final norm.
    Activations values;
  };

  Taps() = default;
  Taps(Loader& load, std::span<const int32_t> layers);

  const std::vector<Tap>& all() const { return taps_; }

  // If this layer is tapped. `join` is how it will join the stream.
  void take(const Operations& ops, int32_t layer, Stream stream, backend::Join join) const;
  // Those of the layers before this one.
  void send(const Operations& ops, int32_t layer) const;
  void receive(const Operations& ops, int32_t layer) const;

 private:
  std::vector<Tap> taps_;
};

}  // namespace relight::models
