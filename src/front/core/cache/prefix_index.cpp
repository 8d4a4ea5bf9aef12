#include "front/core/cache/prefix_index.h"

#include <array>
#include <span>
#include <vector>

namespace relight::core {
namespace {

BlockHash key_of_part(BlockHash line, int32_t part) {
  line.low += part;
  return line;
}

// A view's tokens are all alike, so the lines that have some of them are told apart by its key.
BlockHash with_views(BlockHash hash, std::span<const View> views, int32_t first, int32_t count) {
  for (const View& view : views_from(views, first)) {
    if (!view.place.overlaps(first, count)) break;
    const std::array<uint64_t, 3> name = {view.key.low, view.key.high,
                                          static_cast<uint64_t>(view.place.first)};
    hash = sip_hash(hash, std::as_bytes(std::span(name)));
  }
  return hash;
}

}  // namespace

PrefixIndex::Match PrefixIndex::match(Sequence& sequence) const {
  return match(sequence.reusable() / config_.block_size,
               [&](int32_t line) { return hash_of(sequence, line); });
}

PrefixIndex::Match PrefixIndex::match(const SequenceSpec& spec) const {
  BlockHash hash = root_of(spec);
  return match(keyed_lines(static_cast<int32_t>(spec.tokens.size())),
               [&](int32_t line) { return hash = hash_after(hash, spec, line); });
}

int32_t PrefixIndex::lines_on_device(Sequence& sequence) const {
  const auto of_line = [&](int32_t line) { return hash_of(sequence, line); };
  return match(sequence.reusable() / config_.block_size, of_line, /*any_tier=*/false).lines;
}

PrefixIndex::Match PrefixIndex::match(int32_t most, FunctionRef<BlockHash(int32_t)> hash_of,
                                      bool any_tier) const {
  const auto has = [&](const BlockHash& key) {
    return pool_.find(key).has_value() || (any_tier && tiers_.has(key));
  };
  Match match;
  std::vector<int32_t> unbroken_from(shape_.groups.size());
  for (int32_t end = 1; end <= most; ++end) {
    const BlockHash hash = hash_of(end - 1);
    bool is_seen = false;
    bool is_whole = true;
    for (int32_t part = 0; part < snapshot_part(); ++part) {
      const CacheGroup& group = shape_.groups[part];
      if (!needs(group)) continue;
      if (has(key_of_part(hash, part))) {
        is_seen = true;
      } else if (group.window == 0) {
        return match;
      } else {
        unbroken_from[part] = end;
      }
      is_whole &=
          unbroken_from[part] <= group.first_line(end * config_.block_size, config_.block_size);
    }
    if (shape_.state_blocks > 0) is_whole &= has(key_of_part(hash, snapshot_part()));
    if (is_whole) match.lines = end;
    if (is_whole || is_seen) match.seen = end;
  }
  return match;
}

// A hash covers all the lines before its own too.
int32_t PrefixIndex::common_lines(Sequence& one, Sequence& other, int32_t most) const {
  int32_t least = 0;
  while (least < most) {
    const int32_t middle = (least + most) / 2;
    if (share_line(one, other, middle)) {
      least = middle + 1;
    } else {
      most = middle;
    }
  }
  return least;
}

bool PrefixIndex::share_line(Sequence& one, Sequence& other, int32_t line) const {
  return hash_of(one, line) == hash_of(other, line);
}

BlockHash PrefixIndex::key(Sequence& sequence, int32_t line, int32_t part) const {
  return key_of_part(hash_of(sequence, line), part);
}

BlockHash PrefixIndex::root_of(const SequenceSpec& spec) const {
  return root_hash(config_.hash_seed, spec.adapter_digest != 0 ? spec.adapter_digest : spec.adapter,
                   spec.cache_salt);
}

BlockHash PrefixIndex::hash_after(const BlockHash& previous, const SequenceSpec& spec,
                                  int32_t line) const {
  const size_t size = config_.block_size;
  return next_hash(with_views(previous, spec.views, line * config_.block_size, config_.block_size),
                   std::span(spec.tokens).subspan(line * size, size + lookahead_));
}

BlockHash PrefixIndex::hash_of(Sequence& sequence, int32_t line) const {
  std::vector<BlockHash>& hashes = sequence.hashes;
  while (std::ssize(hashes) <= line) {
    hashes.push_back(hash_after(hashes.empty() ? root_of(sequence.spec) : hashes.back(),
                                sequence.spec, static_cast<int32_t>(hashes.size())));
  }
  return hashes[line];
}

}  // namespace relight::core
