#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace relight {

struct ByteRange {
  uint64_t offset = 0;
  uint64_t size = 0;

  bool operator==(const ByteRange&) const = default;
};

// All that start-up read in a folder. With it a worker borrows the folder from its host, and
// another host proves that its own copy is the same.
struct FolderManifest {
  struct Search {
    std::string pattern;
    std::vector<std::string> names;

    bool operator==(const Search&) const = default;
  };

  // Bytes that were copied into memory.
  struct Copy {
    std::string name;
    std::vector<ByteRange> ranges;  // None for the whole file.
    ByteRange place;                // Among the folder's copies.
    uint64_t digest = 0;

    bool operator==(const Copy&) const = default;
  };

  // A file that is held open instead.
  struct Held {
    std::string name;
    uint64_t size = 0;
    uint64_t digest = 0;

    bool operator==(const Held&) const = default;
  };

  uint64_t id = 0;  // Later folders have larger ones.
  std::string path;
  std::vector<Search> searches;
  std::vector<Copy> copies;
  std::vector<Held> held;

  const Search* find_search(std::string_view pattern) const {
    const auto found = std::ranges::find(searches, pattern, &Search::pattern);
    return found == searches.end() ? nullptr : &*found;
  }

  const Copy* find_copy(std::string_view name, std::span<const ByteRange> ranges) const {
    const auto found = std::ranges::find_if(copies, [&](const Copy& copy) {
      return copy.name == name && std::ranges::equal(copy.ranges, ranges);
    });
    return found == copies.end() ? nullptr : &*found;
  }

  bool operator==(const FolderManifest&) const = default;
};

}  // namespace relight
