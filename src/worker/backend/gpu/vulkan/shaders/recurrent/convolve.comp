#version 460
// Kernels::convolve_rows, with a thread for each channel.
#define ARGUMENTS ConvolveArguments
#include "common.glsl"
#include "states.glsl"

layout(constant_id = 2) const int kTaps = 4;

void main() {
  const StateSpan span = own_span();
  if (span.count == 0) return;
  const bool exists = own_column() < p.channels;
  const int channel = min(own_column(), p.channels - 1);
  const Address source = source_tile(span);
  float inputs[kTaps];
  float weights[kTaps];
  [[unroll]] for (int tap = 0; tap < kTaps; ++tap) {
    inputs[tap] = tap > 0 ? float_or(source, (tap - 1) * kThreads + thread_index(), 0) : 0;
    weights[tap] = float_at(p.weights, tap * p.channels + channel);
  }
  const float bias = float_or(p.bias, channel, 0);

  int row = span.first_row;
  for (int nth = 0; nth < span.saves; ++nth) {
    const Save save = save_of(span, nth);
    for (; exists && row < save.end_row; ++row) {
      precise float newest = load(p.source, row, channel);
      if (p.is_gated != 0) newest *= load(p.source, row, p.channels + channel);
      precise float sum = bias;
      [[unroll]] for (int tap = 0; tap < kTaps; ++tap) {
        inputs[tap] = tap + 1 < kTaps ? inputs[min(tap + 1, kTaps - 1)] : newest;
        sum = fma(weights[tap], inputs[tap], sum);
      }
      sum *= p.is_gated != 0 ? load(p.source, row, 2 * p.channels + channel) : logistic(sum);
      store(p.result, row, channel, sum);
    }
    const Address tile = tile_in(save.block);
    uint checksum = 0;
    [[unroll]] for (int tap = 1; tap < kTaps; ++tap) {
      checksum += write_state(tile, (tap - 1) * kThreads + thread_index(), inputs[tap]);
    }
    seal(save, checksum);
  }
}
