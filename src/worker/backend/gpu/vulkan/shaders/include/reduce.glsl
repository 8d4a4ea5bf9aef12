// Reductions over the workgroup, at any width of subgroup. Every thread must call them, and gets
// the result. Their order depends on the sizes of the two alone.

shared uint subgroup_results[kSubgroups];

#define DEFINE_REDUCTION(name, Type, to_bits, from_bits, across, combine, nothing) \
  Type name(Type x) {                                                              \
    x = across(x);                                                                 \
    barrier();                                                                     \
    if (subgroupElect()) subgroup_results[subgroup_index()] = to_bits(x);          \
    barrier();                                                                     \
    x = nothing;                                                                   \
    for (int i = lane_index(); i < kSubgroups; i += kSubgroup) {                   \
      x = combine(x, from_bits(subgroup_results[i]));                              \
    }                                                                              \
    return across(x);                                                              \
  }
#define PLUS(a, b) (a + b)

DEFINE_REDUCTION(group_sum, float, floatBitsToUint, uintBitsToFloat, subgroupAdd, PLUS, 0.0)
DEFINE_REDUCTION(group_sum, uint, uint, uint, subgroupAdd, PLUS, 0u)
DEFINE_REDUCTION(group_max, uint, uint, uint, subgroupMax, max, 0u)
