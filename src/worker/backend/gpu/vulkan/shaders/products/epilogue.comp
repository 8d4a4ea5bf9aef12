#version 460
// The activation of a product that adapters added to. It has the bits of the fused one.
#define ARGUMENTS EpilogueArguments
#include "common.glsl"
#include "activation.glsl"

void main() {
  const int column = own_column();
  if (column >= p.result.width) return;
  const float up = load(p.source, group_y(), column + p.activation.gated * p.result.width);
  store(p.result, group_y(), column, activate(p.activation, load(p.source, group_y(), column), up));
}
