#pragma once

#include <vector>

#include "worker/backend/cache_layout.h"
#include "worker/backend/cpu/context.h"

namespace relight::backend::cpu {

// Shares out attention that looks both ways, by sequence, head and run of queries.
class EncoderAttender {
 public:
  explicit EncoderAttender(Context& context) : context_(context) {}

  Result<void> allocate(const KvShape& shape);

  // Queries and keys are normalised and rotated already.
  void attend(Rows out, Rows qkv, const Attention& attention);
  Work work_of(const Attention& attention) const;

 private:
  struct Item {
    int32_t sequence;
    int32_t head;
    int32_t first_query;
    int32_t end_query;
  };

  void list_items(int32_t heads);

  Context& context_;
  Rows scratch_;  // A row for each thread.
  std::vector<Item> items_;
};

}  // namespace relight::backend::cpu
