// Storing KV, and its checksums. A slot's checksum is a sum of hashes, one for each value and its
// place, so it can be taken along a row when storing and across a page's slots when checking.

#include "common/base/tensors/small_floats.h"
#include "worker/backend/cpu/kernels/simd/fixed_point.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

template <Format kFormat>
using Stored =
    std::conditional_t<bits_per_value(kFormat) == 32, uint32_t,
                       std::conditional_t<bits_per_value(kFormat) == 16, uint16_t, uint8_t>>;

template <Format kFormat>
RELIGHT_INLINE Bits encode(Vec values, FixedScale scale) {
  Bits bits = as<Bits>(values);
  if constexpr (kFormat == Format::kF16) bits = f16_bits(values);
  if constexpr (kFormat == Format::kBF16) {
    const Bits rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    bits = (bits & 0x7fffffff) > 0x7f800000 ? bits >> 16 | 0x40 : rounded;
  }
  if constexpr (kFormat == Format::kFixed16) bits = scale.codes(values) & 0xffff;
  if constexpr (kFormat == Format::kFp8) {
    const Vec scaled = values / scale.unit;
    for (int lane = 0; lane < kLanes; ++lane) bits[lane] = float_to_fp8(scaled[lane]);
  }
  return bits;
}

// The `part`th value in each of kLanes lanes.
template <Format kFormat>
RELIGHT_INLINE Bits load_stored(const std::byte* lanes, int part) {
  if constexpr (lane_depth(kFormat) == 2) return load<Bits>(lanes) >> (16 * part) & 0xffff;
  if constexpr (kFormat == Format::kF32) return load<Bits>(lanes);
  return as<Bits>(load_widened<Stored<kFormat>>(lanes));
}

// For each place it is a bijection, so a change to one value always changes the sum.
RELIGHT_INLINE Bits hash(Bits values, Bits places) {
  const Bits product = values * ((2 * places + 1) * 0x9e3779b1);
  return product ^ product >> 15;
}

// Their places count down from the last.
RELIGHT_INLINE Bits hash_scales(Vec of_keys, Vec of_values, uint32_t head) {
  const Bits place = Bits{} + ~(2 * head);
  return hash(as<Bits>(of_keys), place) + hash(as<Bits>(of_values), place - 1);
}

RELIGHT_INLINE FixedScale scale_of_values(const float* values, int size) {
  LargestMagnitude largest;
  for (int i = 0; i < size; i += kLanes) largest.add(load_first(values + i, size - i));
  return FixedScale::fitting(largest.value(), kValueLimit);
}

// The same codes are multiplied by a query and summed as values, so they keep to both bounds.
RELIGHT_INLINE FixedScale scale_of_latent(const float* values, int size) {
  const FixedScale as_value = scale_of_values(values, size);
  const FixedScale as_key = FixedScale::of_inputs(values, size);
  return as_key.unit > as_value.unit ? as_key : as_value;
}

template <Format kFormat>
[[gnu::flatten]] uint32_t store_slot(const KvStore& slot, const HeadShape& shape) {
  constexpr int kDepth = lane_depth(kFormat);
  const int size = shape.size;
  const int padded = shape.padded_size;
  const bool latent = shape.latent_size != 0;
  Bits checksum{};
  for (int64_t head = 0; head < shape.heads; ++head) {
    std::byte* bytes = slot.pages + head * shape.page_bytes(kFormat);
    FixedScale key_scale{.unit = slot.key_scale};
    FixedScale value_scale{.unit = slot.value_scale};
    if constexpr (kFormat == Format::kFixed16) {
      const float* key = slot.keys + head * size;
      key_scale = latent ? scale_of_latent(key, size) : FixedScale::of_inputs(key, size);
      value_scale = latent ? key_scale : scale_of_values(slot.values + head * size, size);
      auto& scales = *reinterpret_cast<PageScales*>(bytes + shape.scales_offset(kFormat));
      scales.keys[slot.slot] = key_scale.unit;
      scales.values[slot.slot] = value_scale.unit;
      checksum[0] += hash_scales(splat(key_scale.unit), splat(value_scale.unit), head)[0];
    }
    auto* page = reinterpret_cast<Stored<kFormat>*>(bytes);
    Stored<kFormat>* keys = &page[slot.slot * kDepth];
    Stored<kFormat>* values =
        &page[(kPageSlots + slot.slot / kDepth * kDepth) * padded + slot.slot % kDepth];
    // A key is spread over many cache lines, whose misses the stores would take one by one.
    for (int i = 0; i < padded; i += kDepth) __builtin_prefetch(&keys[i * kPageSlots], 1);
    const auto for_each_encoded = [&](const float* source, FixedScale scale, uint32_t first_place,
                                      auto put) {
      for (int i = 0; i < padded; i += kLanes) {
        const Bits codes = encode<kFormat>(load_first(source + head * size + i, size - i), scale);
        checksum += hash(codes, count_from(first_place + i));
        Stored<kFormat> narrow[kLanes];
        store_narrowed(narrow, codes);
        // Copying through memory is cheaper than extracting each lane from its register.
        asm("" : "+m"(narrow));
        put(i, narrow);
      }
    };
    for_each_encoded(slot.keys, key_scale, 2 * head * padded, [&](int i, const auto* narrow) {
      RELIGHT_UNROLL
      for (int lane = 0; lane < kLanes; lane += kDepth) {
        std::memcpy(&keys[(i + lane) * kPageSlots], &narrow[lane], lane_bytes(kFormat));
      }
    });
    if (latent) continue;
    for_each_encoded(slot.values, value_scale, (2 * head + 1) * padded,
                     [&](int i, const auto* narrow) {
                       RELIGHT_UNROLL
                       for (int lane = 0; lane < kLanes; ++lane)
                         values[(i + lane) * kDepth] = narrow[lane];
                     });
  }
  return sum_of(checksum);
}

template <Format kFormat>
void page_checksums(const std::byte* pages, const HeadShape& shape, uint32_t* out) {
  constexpr int kDepth = lane_depth(kFormat);
  constexpr int kVectorBytes = kLanes * lane_bytes(kFormat);
  const int padded = shape.padded_size;
  Bits of_keys[kPageSlots / kLanes] = {};
  Bits of_values[kPageSlots] = {};
  const std::byte* next = pages;
  for (int head = 0; head < shape.heads; ++head) {
    for (int i = 0; i < padded; i += kDepth) {
      const Bits place = Bits{} + as<uint32_t>(2 * head * padded + i);
      RELIGHT_UNROLL
      for (Bits& sums : of_keys) {
        RELIGHT_UNROLL
        for (uint32_t part = 0; part < kDepth; ++part) {
          sums += hash(load_stored<kFormat>(next, part), place + part);
        }
        next += kVectorBytes;
      }
    }
    for (int slot = 0; slot < kPageSlots && shape.latent_size == 0; slot += kDepth) {
      for (int i = 0; i < padded; i += kLanes, next += kVectorBytes) {
        const Bits places = count_from((2 * head + 1) * padded + i);
        RELIGHT_UNROLL
        for (int part = 0; part < kDepth; ++part) {
          of_values[slot + part] += hash(load_stored<kFormat>(next, part), places);
        }
      }
    }
    if constexpr (kFormat == Format::kFixed16) {
      const auto& scales = *reinterpret_cast<const PageScales*>(next);
      for (int slot = 0; slot < kPageSlots; slot += kLanes) {
        of_keys[slot / kLanes] +=
            hash_scales(load(&scales.keys[slot]), load(&scales.values[slot]), head);
      }
      next += sizeof scales;
    }
  }
  for (int slot = 0; slot < kPageSlots; ++slot) {
    out[slot] = of_keys[slot / kLanes][slot % kLanes] + sum_of(of_values[slot]);
  }
}

template <Format kFormat>
constexpr KvKernels kv_kernels() {
  if constexpr (is_kv_format(kFormat)) {
    return {.store = store_slot<kFormat>, .checksums = page_checksums<kFormat>};
  }
  return {};
}

}  // namespace

void add_kv_kernels(Kernels& kernels) {
  kernels.kv = {kv_kernels<Format::kF32>(), kv_kernels<Format::kF16>(), kv_kernels<Format::kBF16>(),
                kv_kernels<Format::kFp8>(), kv_kernels<Format::kFixed16>()};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
