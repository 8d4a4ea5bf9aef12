// Every shader starts with this, having defined ARGUMENTS as one of the structs of arguments.h.
//
// Where two shaders, or two specializations of one, must give the same bits, their arithmetic is
// `precise`, so that no compiler regroups or fuses it differently in each.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require

// SignedZeroInfNanPreserve, for 32 bits: a banned token is -infinity, and a NaN must be reported.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#define Address uint64_t
#include "arguments.h"

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint kWorkgroupSize = 256;
layout(constant_id = 1) const int kSubgroup = 32;
layout(constant_id = 100) const bool kIsLavapipe = false;
const int kThreads = int(kWorkgroupSize);
const int kSubgroups = kThreads / kSubgroup;

layout(push_constant, scalar) uniform Push {
  int first_y;  // A long dispatch is cut into several.
  int zero;
  ARGUMENTS p;
};

#define ARRAY_OF(Name, Type, alignment) \
  layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Name { Type at[]; }
// For what the dispatch does not write, which a card may then fetch once for a whole subgroup.
#define CONSTANT_ARRAY_OF(Name, Type, alignment)                             \
  layout(buffer_reference, scalar,                                           \
         buffer_reference_align = alignment) restrict readonly buffer Name { \
    Type at[];                                                               \
  }

ARRAY_OF(Floats, float, 4);
ARRAY_OF(Ints, int, 4);
ARRAY_OF(Words, uint, 4);
CONSTANT_ARRAY_OF(ConstFloats, float, 4);
CONSTANT_ARRAY_OF(ConstInts, int, 4);
CONSTANT_ARRAY_OF(ConstWords, uint, 4);
CONSTANT_ARRAY_OF(ConstPairs, ivec2, 4);
CONSTANT_ARRAY_OF(ConstTriples, ivec3, 4);
CONSTANT_ARRAY_OF(ConstQuads, vec4, 16);
CONSTANT_ARRAY_OF(ConstUnits, uvec4, 16);
CONSTANT_ARRAY_OF(ConstAddresses, Address, 8);

// Subgroups are full, so neighbouring threads share one.
int lane_index() { return int(gl_SubgroupInvocationID); }
int subgroup_index() { return int(gl_SubgroupID); }
int thread_index() { return subgroup_index() * kSubgroup + lane_index(); }

// Lavapipe makes a load that it knows to be the same for all lanes even where none is active, as in
// a branch for an array that is null. So it is not told that they share a workgroup.
int disguise(uint id) { return int(id) + (kIsLavapipe ? zero * lane_index() : 0); }

int group_x() { return disguise(gl_WorkGroupID.x); }
int group_y() { return first_y + disguise(gl_WorkGroupID.y); }
// For a grid that gives each column a thread.
int own_column() { return group_x() * kThreads + thread_index(); }

int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

// Addresses are only added to. Lavapipe, at 16 lanes, crashes on one that is made from its halves.
Address advance(Address start, int count, int bytes_each) {
  return start + uint64_t(uint(count)) * uint64_t(uint(bytes_each));
}

Address row_at(RowsView rows, int row) { return advance(rows.data, row, 4 * rows.stride); }
float load(RowsView rows, int row, int column) { return Floats(row_at(rows, row)).at[column]; }
void store(RowsView rows, int row, int column, float value) {
  Floats(row_at(rows, row)).at[column] = value;
}

float float_at(Address array, int index) { return ConstFloats(array).at[index]; }
int int_at(Address array, int index) { return ConstInts(array).at[index]; }
float float_or(Address array, int index, float otherwise) {
  return array != 0 ? float_at(array, index) : otherwise;
}

bool is_finite(float x) { return (floatBitsToUint(x) & 0x7f800000u) != 0x7f800000u; }

// Keys are ordered as their floats are.
uint key_of(float x) {
  const uint bits = x == 0 ? 0u : floatBitsToUint(x);
  return bits >= 0x80000000u ? ~bits : bits | 0x80000000u;
}
float value_of_key(uint key) { return uintBitsToFloat(key >= 0x80000000u ? key << 1 >> 1 : ~key); }

float logistic(float x) {
  precise float value = 1 / (1 + exp(-x));
  return value;
}

// The built-in one may overflow to a NaN, and loses small values.
float safe_tanh(float x) {
  precise float square = x * x;
  precise float near = x * (1 + square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315))));
  precise float far = 1 - 2 / (exp(2 * x) + 1);
  return square < 0.04 ? near : far;
}
