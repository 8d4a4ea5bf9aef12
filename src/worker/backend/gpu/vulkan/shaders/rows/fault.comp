#version 460
// For --inject-fault: writes to an address, or waits for a word that nothing will change.
#define ARGUMENTS FaultArguments
#include "common.glsl"

void main() {
  if (p.spins == 0) Words(p.word).at[0] = 1;
  while (p.spins != 0 && atomicOr(Words(p.word).at[0], 0u) == 0) {
  }
}
