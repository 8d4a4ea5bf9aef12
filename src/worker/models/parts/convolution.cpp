#include "worker/models/parts/convolution.h"

namespace relight::models {
namespace {

class ShortConvolution final : public Block {
 public:
  ShortConvolution(Loader& load, int32_t layer, const ShortConvolutionTensors& tensors)
      : is_last_(layer + 1 == load.config().layers) {
    const int64_t all = tensors.convolution.channels;
    const Range share = load.share_of_width(all);
    const Projection& input = tensors.input;
    input_ = load.linear({input.outputs(share.shifted(2 * all)), input.outputs(share),
                          input.outputs(share.shifted(all))});
    convolution_ = load_convolution(load, tensors.convolution, {share});
    convolution_.gated = true;
    output_ = load.linear({tensors.output.inputs(share)});
    projected_ = load.scratch("projected", 3 * share.size());
    convolved_ = load.scratch("convolved", share.size());
  }

  void forward(const Operations& ops, Stream stream) const override {
    ops.products.linear(projected_, stream.hidden, *input_, Activation::kNone);
    ops.recurrent.convolve(convolved_, projected_, convolution_);
    if (is_last_) ops.outputs.keep_output_rows({convolved_, stream.residual});
    ops.products.linear_all_reduce(stream.hidden, convolved_, *output_);
  }

 private:
  bool is_last_;
  const backend::Weight* input_ = nullptr;
  backend::Convolution convolution_;
  const backend::Weight* output_ = nullptr;
  Activations projected_;
  Activations convolved_;
};

}  // namespace

int32_t read_taps(const Loader& load, std::string_view key) {
  return load.fields().integer(key, 2, backend::Convolution::kMostTaps);
}

backend::Convolution load_convolution(Loader& load, const ConvolutionTensors& tensors,
                                      const std::vector<Range>& parts) {
  int64_t channels = 0;
  for (const Range& part : parts) channels += part.size();
  // Takes [all channels, taps] to [taps, these channels]. A bias has one tap.
  const auto arrange = [&](std::span<const float> stored, std::span<float> arranged) {
    const int64_t taps = std::ssize(stored) / tensors.channels;
    auto out = arranged.begin();
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (const Range& part : parts) {
        for (int64_t i = part.begin; i < part.end; ++i) *out++ = stored[i * taps + tap];
      }
    }
  };
  backend::Convolution convolution{
      .channels = static_cast<int32_t>(channels),
      .taps = tensors.taps,
      .weights = load.vector(tensors.module + ".weight", {tensors.channels, 1, tensors.taps},
                             channels * tensors.taps, arrange)};
  if (tensors.biased) {
    convolution.bias = load.vector(tensors.module + ".bias", {tensors.channels}, channels, arrange);
  }
  convolution.state = load.state(convolution.state_shape());
  return convolution;
}

std::unique_ptr<Block> load_short_convolution(Loader& load, int32_t layer,
                                              const ShortConvolutionTensors& tensors) {
  return std::make_unique<ShortConvolution>(load, layer, tensors);
}

}  // namespace relight::models
