#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "front/core/cache/block_pool.h"
#include "front/core/cache/landmarks.h"

namespace relight::core {

// What a running sequence has in the cache.
struct Holdings {
  // One group's entry for each line. The first `passed` have been given back, and are kNoEntry.
  struct Lines {
    std::vector<Entry> entries;
    int32_t passed = 0;

    int32_t size() const { return static_cast<int32_t>(entries.size()); }
  };
  struct Save {
    int32_t position = 0;
    Entry entry = kNoEntry;
  };

  // How far a draft model has come in its group, where it may lag behind the model.
  struct Draft {
    int32_t stored = 0;     // Positions, all of them computed.
    int32_t hoped = 0;      // Those, and later ones that it has read if its guesses are right.
    int32_t published = 0;  // Lines.
  };

  std::vector<Lines> groups;
  int32_t published = 0;  // Lines that came from the prefix cache, or were offered to it.
  Draft draft;

  // A row reads one state and writes others, and only its commit makes one of those the sequence's.
  Entry state = kNoEntry;     // After the computed positions, unless there are none.
  std::vector<Save> saves;    // What the rows in flight write, in order.
  std::vector<Entry> spares;  // For the next row to write.

  Landmarks landmarks;
  // Where its latest snapshots are, the older first. Nobody knows where a reply will end, so each
  // line's state is one until two more have followed.
  std::array<int32_t, 2> trail = {};

  int32_t blocks = 0;  // In all of these.

  std::vector<Entry> awaited;  // Those of them that are still on their way from a lower tier.
  int32_t restored = 0;        // Positions of its hit that the device alone could not have given.

  int32_t states() const {
    return static_cast<int32_t>(saves.size() + spares.size()) + (state != kNoEntry ? 1 : 0);
  }

  // Calls visit(entry) for each that it holds.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Lines& lines : groups) {
      for (int32_t line = lines.passed; line < lines.size(); ++line) visit(lines.entries[line]);
    }
    if (state != kNoEntry) visit(state);
    for (const Save& save : saves) visit(save.entry);
    for (const Entry spare : spares) visit(spare);
  }
};

// Where a preempted sequence stood, so that it can go on from there if its blocks come back.
struct Swapped {
  uint64_t ticket = 0;  // Its private keys come from this.
  int32_t computed = 0;
  Holdings holdings;  // Without any entry.
};

}  // namespace relight::core
