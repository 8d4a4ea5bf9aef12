#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "worker/models/network.h"

namespace relight::models {

int32_t read_taps(const Loader& load, std::string_view key);

// Where a checkpoint keeps a causal convolution of each channel by itself.
struct ConvolutionTensors {
  std::string module;
  int64_t channels = 0;
  int32_t taps = 0;
  bool biased = false;
};

// The channels of each of `parts` in turn, with a state for them.
backend::Convolution load_convolution(Loader& load, const ConvolutionTensors& tensors,
                                      const std::vector<Range>& parts);

// output(c × convolved (b × x)), where `input` makes b, c and x in that order.
struct ShortConvolutionTensors {
  Projection input;
  ConvolutionTensors convolution;
  Projection output;
};

std::unique_ptr<Block> load_short_convolution(Loader& load, int32_t layer,
                                              const ShortConvolutionTensors& tensors);

}  // namespace relight::models
