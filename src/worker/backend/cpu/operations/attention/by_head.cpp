#include "worker/backend/cpu/operations/attention/by_head.h"

namespace relight::backend::cpu {

void HeadMultiplier::apply(Rows out, Rows in, int64_t rows, const PackedWeight& weight) {
  const int64_t heads = std::ssize(weight.matrices);
  const int64_t in_size = in.stride / heads;
  const int64_t out_size = out.stride / heads;
  products_.clear();
  for (int64_t head = 0; head < heads; ++head) {
    products_.push_back({.matrix = &weight.matrices[head],
                         .rows = rows,
                         .in = Rows(in.data + head * in_size, in.stride),
                         .out = Rows(out.data + head * out_size, out.stride)});
    if (head + 1 < heads && (std::ssize(products_) + 1) * rows <= context_.config.max_rows)
      continue;
    multiplier_.multiply(products_);
    products_.clear();
  }

  const int64_t rest = out_size - weight.matrix().rows();
  if (rest == 0) return;
  context_.for_rows(rows, heads * rest, [&](int64_t row) {
    for (int64_t head = 1; head <= heads; ++head) {
      std::copy_n(in[row] + head * in_size - rest, rest, out[row] + head * out_size - rest);
    }
  });
}

}  // namespace relight::backend::cpu
