#include "common/checkpoint/matrices/composed_matrix.h"

#include <algorithm>

#include "common/base/check.h"
#include "common/checkpoint/matrices/float_matrix.h"

namespace relight::checkpoint {
namespace {

class Fused final : public MatrixSource {
 public:
  explicit Fused(std::vector<Source> parts)
      : parts_(std::move(parts)), layout_(parts_[0]->layout()) {
    layout_.rows = 0;
    for (const Source& part : parts_) {
      RELIGHT_CHECK(stored_alike(layout_, part->layout()));
      layout_.rows += part->layout().rows;
    }
  }

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    int64_t part_begin = 0;
    for (const Source& part : parts_) {
      const int64_t part_end = part_begin + part->layout().rows;
      const int64_t begin = std::max(first_row, part_begin);
      const int64_t rows = std::min(first_row + count, part_end) - begin;
      if (rows > 0) {
        part->read(begin - part_begin, rows, out.slice(layout_, begin - first_row, rows));
      }
      part_begin = part_end;
    }
  }

 private:
  std::vector<Source> parts_;
  MatrixLayout layout_;
};

class Gathered final : public MatrixSource {
 public:
  Gathered(std::vector<Source> parts, std::vector<RowOfPart> rows)
      : parts_(std::move(parts)), rows_(std::move(rows)), layout_(parts_[0]->layout()) {
    for (const Source& part : parts_) RELIGHT_CHECK(stored_alike(layout_, part->layout()));
    layout_.rows = std::ssize(rows_);
  }

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    for (int64_t i = 0; i < count; ++i) {
      const auto [part, row] = rows_[first_row + i];
      parts_[part]->read(row, 1, out.slice(layout_, i, 1));
    }
  }

 private:
  std::vector<Source> parts_;
  std::vector<RowOfPart> rows_;
  MatrixLayout layout_;
};

class Deinterleaved final : public MatrixSource {
 public:
  Deinterleaved(Source matrix, int64_t period, Range rows)
      : matrix_(std::move(matrix)),
        layout_(matrix_->layout()),
        period_(period),
        first_(rows.begin) {
    layout_.rows = rows.size();
  }

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    const int64_t half = period_ / 2;
    for (int64_t done = 0; done < count;) {
      const int64_t row = first_ + first_row + done;
      const int64_t run = std::min(count - done, half - row % half);
      // With the rows between them, since a transposed tensor is slow to read row by row.
      RowBuffer stored(layout_, 2 * run - 1);
      matrix_->read(row - row % period_ + row % half * 2 + row / half % 2, 2 * run - 1,
                    stored.rows());
      for (int64_t i = 0; i < run; ++i) {
        stored.rows().slice(layout_, 2 * i, 1).copy_to(out.slice(layout_, done++, 1));
      }
    }
  }

 private:
  Source matrix_;
  MatrixLayout layout_;
  int64_t period_;
  int64_t first_;
};

class WithBias final : public MatrixSource {
 public:
  WithBias(Source matrix, StoredTensor bias, int64_t first)
      : matrix_(std::move(matrix)),
        layout_(matrix_->layout()),
        bias_(std::move(bias)),
        first_(first) {
    layout_.has_bias = true;
  }

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    matrix_->read(first_row, count, out);
    to_floats(bias_.dtype, bias_.bytes.data() + (first_ + first_row) * size_of(bias_.dtype),
              out.bias.first(count));
  }

 private:
  Source matrix_;
  MatrixLayout layout_;
  StoredTensor bias_;
  int64_t first_;
};

class WithRowAdded final : public MatrixSource {
 public:
  WithRowAdded(Source matrix, StoredTensor addend)
      : matrix_(std::move(matrix)), addend_(std::move(addend)) {
    RELIGHT_CHECK(layout().encoding == Encoding::kFloat);
  }

  const MatrixLayout& layout() const override { return matrix_->layout(); }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    matrix_->read(first_row, count, out);
    std::vector<float> addend(layout().columns);
    std::vector<float> sum(addend.size());
    to_floats(addend_.dtype, addend_.bytes.data(), addend);
    for (int64_t row = 0; row < count; ++row) {
      std::byte* values = out.values.data() + row * sum.size() * layout().bytes_per_value();
      to_floats(layout().float_type, values, sum);
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += addend[i];
      store_floats(sum, layout().float_type, values);
    }
  }

 private:
  Source matrix_;
  StoredTensor addend_;
};

}  // namespace

bool stored_alike(const MatrixLayout& a, const MatrixLayout& b) {
  return a.columns == b.columns && a.encoding == b.encoding && a.float_type == b.float_type &&
         a.group_size == b.group_size && a.has_zero_points == b.has_zero_points &&
         a.has_bias == b.has_bias && a.input_order == b.input_order;
}

Source fused(std::vector<Source> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  return std::make_unique<Fused>(std::move(parts));
}

Source gathered(std::vector<Source> parts, std::vector<RowOfPart> rows) {
  return std::make_unique<Gathered>(std::move(parts), std::move(rows));
}

Source deinterleaved(Source matrix, int64_t period, Range rows) {
  RELIGHT_CHECK(period % 2 == 0 && matrix->layout().rows % period == 0);
  return std::make_unique<Deinterleaved>(std::move(matrix), period, rows);
}

Source with_bias(Source matrix, StoredTensor bias, int64_t first) {
  return std::make_unique<WithBias>(std::move(matrix), std::move(bias), first);
}

Source with_row_added(Source matrix, StoredTensor addend) {
  return std::make_unique<WithRowAdded>(std::move(matrix), std::move(addend));
}

}  // namespace relight::checkpoint
