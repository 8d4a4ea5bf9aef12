#pragma once

#include <span>
#include <vector>

#include "common/base/cache_shape.h"
#include "worker/backend/batch.h"
#include "worker/backend/cpu/kernels/kernels.h"

namespace relight::backend::cpu {

// Which queries read which tiles of keys together. It is the same for each KV head of a layer.
//
// What a query gathers from a tile does not depend on the others that read it. So sequences whose
// tables begin alike read those tiles once, and get the bits that each would get alone.
class AttentionPlan {
 public:
  static constexpr int32_t kBundleQueries = 96;

  struct Query {
    int32_t row;
    int32_t head;  // Among those of its KV head.
    KeyRange keys;
  };

  // Some of a bundle's queries, and a tile of one sequence's keys.
  struct Visit {
    int32_t bundle;
    int32_t sequence;
    int32_t tile;
    int32_t first;  // Among the bundle's queries.
    int32_t count;
    int64_t first_partial;  // The sum of the earlier visits' counts.
  };

  // Queries that one thread takes through all of their tiles, in order.
  struct Bundle {
    int32_t first_query;
    int32_t count;
    int32_t first_visit;
    int32_t end_visit;
  };

  // Once a step.
  void find_shared_tiles(std::span<const SequenceSpan> sequences, const CacheShape& shape,
                         int32_t block_size, bool is_draft = false);
  // Once a layer.
  void make(const Attention& attention, bool shares_tiles);

  std::span<const Bundle> bundles() const { return bundles_; }
  std::span<const Visit> visits() const { return visits_; }
  std::span<const Query> queries_of(const Bundle& bundle) const {
    return std::span(queries_).subspan(bundle.first_query, bundle.count);
  }
  std::span<const Query> queries_of(const Visit& visit) const {
    return queries_of(bundles_[visit.bundle]).subspan(visit.first, visit.count);
  }
  // One for each query of each visit.
  int64_t partials() const { return partials_; }

 private:
  struct Neighbour {
    int32_t sequence;
    int32_t shared_tiles;  // With the one before.
  };
  // Consecutive queries of one sequence.
  struct Member {
    Neighbour neighbour;
    int32_t first_query;
    int32_t count;
  };

  void add_member(Neighbour neighbour, int32_t first, int32_t count, const Attention& attention);
  void close_bundle();

  std::span<const SequenceSpan> sequences_;
  std::vector<Neighbour> order_;  // By block table.

  std::vector<Query> queries_;
  std::vector<Member> members_;  // Of the bundle that is being filled.
  std::vector<Bundle> bundles_;
  std::vector<Visit> visits_;
  int64_t partials_ = 0;
};

}  // namespace relight::backend::cpu
