#pragma once

// Kernels that bring a product's operands into the form that a library wants, and back.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/hopper/hopper.h"
#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

// Dequantizes `count` rows, from `first_row` on.
void expand_matrix(Rows out, const Matrix& matrix, int32_t first_row, int32_t count,
                   cudaStream_t stream);

// Puts the columns of each row in the order of a packed matrix's 4-bit codes. Its width is whole
// steps.
void order_as_codes(Rows out, Rows in, int32_t count, cudaStream_t stream);
// For each of the matrix's scales, the weight that the code 0 stands for.
void find_offsets(float* offsets, const Matrix& matrix, cudaStream_t stream);

// Room for `experts` dequantized matrices, end to end. Without data, they are read where they lie.
struct ExpertSlab {
  Rows rows;
  int32_t matrix_rows = 0;
  int32_t experts = 0;
};

// Where each expert's members are, and its weights: in the slab, expert e has place e % its
// experts.
void find_groups(hopper::RowGroup* groups, int32_t experts, const Grouping& grouping,
                 const ExpertSlab& slab, cudaStream_t stream);
// Fills the slab for those of `count` groups that have members.
void expand_experts(const ExpertSlab& slab, const Matrix* matrices, const hopper::RowGroup* groups,
                    int32_t count, cudaStream_t stream);

// In sorted rows, row i belongs to the grouping's member i. All but kSort add the experts' biases.
enum class Move : uint8_t { kSort, kStay, kUnsort };

void move_members(Rows out, Rows in, const Grouping& grouping, Move move, cudaStream_t stream);

}  // namespace relight::backend::cuda
