// CUTLASS's grouped and mixed-input products. They share a file because its headers are slow to
// compile.

#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "worker/backend/gpu/cuda/hopper/hopper.h"

namespace relight::backend::cuda::hopper {
namespace {

namespace gemm = cutlass::gemm;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

constexpr int kRun = 8;  // The values in 16 bytes.

using TileShape = cute::Shape<cute::_128, cute::_256, cute::_64>;

// It stores the sums, and adds nothing to them.
template <typename Value, typename Layout, typename Cluster, typename Schedule>
using StoringEpilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, TileShape, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Layout, kRun, Value,
    Layout, kRun, Schedule>::CollectiveOp;

template <typename Epilogue>
using StagesBeside =
    gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>;

template <typename Kernel>
cudaError_t load() {
  return cudaFuncSetAttribute(cutlass::device_kernel<Kernel>,
                              cudaFuncAttributeMaxDynamicSharedMemorySize,
                              Kernel::SharedStorageSize);
}

template <typename Kernel>
cudaError_t run(const typename Kernel::Arguments& arguments, std::byte* workspace, size_t bytes,
                cudaStream_t stream) {
  using Adapter = gemm::device::GemmUniversalAdapter<Kernel>;
  if (Adapter::can_implement(arguments) != cutlass::Status::kSuccess ||
      Adapter::get_workspace_size(arguments) > bytes) {
    return cudaErrorNotSupported;
  }
  const cutlass::Status status = Adapter().run(arguments, workspace, stream);
  return status == cutlass::Status::kSuccess ? cudaSuccess : cudaErrorInvalidConfiguration;
}

// Without a count, CUTLASS would ask the driver at every call.
cutlass::KernelHardwareInfo hardware(int32_t multiprocessors) {
  cutlass::KernelHardwareInfo info;
  cudaGetDevice(&info.device_id);
  info.sm_count = multiprocessors;
  return info;
}

using GroupShape = cute::Shape<int, int, int>;
using GroupStride = cute::Stride<int64_t, cute::_1, cute::_0>;

// The groups as CUTLASS reads them, at the start of the workspace. Only the device knows them.
struct alignas(256) GroupTables {
  GroupShape shapes[kMostGroups];
  const void* inputs[kMostGroups];
  const void* weights[kMostGroups];
  void* outputs[kMostGroups];
  GroupStride input_strides[kMostGroups];
  GroupStride weight_strides[kMostGroups];
  GroupStride output_strides[kMostGroups];
};

__global__ void describe_groups_kernel(GroupTables* tables, ProductCall call,
                                       const RowGroup* groups) {
  const int index = threadIdx.x;
  const RowGroup group = groups[index];
  tables->shapes[index] = {group.end - group.first, call.outputs, call.inputs};
  tables->inputs[index] = static_cast<uint16_t*>(call.in.data) + group.first * call.in.stride;
  tables->weights[index] = group.weights.data;
  tables->outputs[index] = static_cast<uint16_t*>(call.out.data) + group.first * call.out.stride;
  tables->input_strides[index] = {call.in.stride, {}, {}};
  tables->weight_strides[index] = {group.weights.stride, {}, {}};
  tables->output_strides[index] = {call.out.stride, {}, {}};
}

template <typename Value>
struct Grouped {
  // A group may have one tile of rows and no more, so blocks pair up along the columns.
  using Cluster = cute::Shape<cute::_1, cute::_2, cute::_1>;
  using Epilogue = StoringEpilogue<Value, RowMajor*, Cluster,
                                   cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>;
  using Mainloop = typename gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Value, RowMajor*, kRun, Value,
      ColumnMajor*, kRun, float, TileShape, Cluster, StagesBeside<Epilogue>,
      gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Kernel =
      gemm::kernel::GemmUniversal<gemm::GroupProblemShape<GroupShape>, Mainloop, Epilogue>;

  static cudaError_t launch(const ProductCall& call, const RowGroup* groups, int32_t group_count,
                            cudaStream_t stream) {
    auto* tables = reinterpret_cast<GroupTables*>(call.workspace);
    describe_groups_kernel<<<1, group_count, 0, stream>>>(tables, call, groups);
    const typename Kernel::Arguments arguments{
        gemm::GemmUniversalMode::kGrouped,
        {group_count, tables->shapes, /*host_problem_shapes=*/nullptr},
        {reinterpret_cast<const Value**>(tables->inputs), tables->input_strides,
         reinterpret_cast<const Value**>(tables->weights), tables->weight_strides},
        {{},
         nullptr,
         tables->output_strides,
         reinterpret_cast<Value**>(tables->outputs),
         tables->output_strides},
        hardware(call.multiprocessors)};
    return run<Kernel>(arguments, call.workspace + sizeof(GroupTables),
                       kWorkspaceBytes - sizeof(GroupTables), stream);
  }
};

// The codes pass through registers, so they are the left operand, and the output is transposed.
// Scales and offsets are floats, so a weight is rounded once, as when a matrix is expanded. A few
// hundred rows make too few tiles for the card, and stream-K shares those out, in a fixed order.
template <typename Value>
struct Mixed {
  using Code = cutlass::uint4b_t;
  using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
  using Epilogue = StoringEpilogue<Value, ColumnMajor, Cluster,
                                   cutlass::epilogue::TmaWarpSpecializedCooperative>;
  using Mainloop = typename gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, cute::tuple<Code, float, float>,
      RowMajor, 32, Value, ColumnMajor, kRun, float, TileShape, Cluster, StagesBeside<Epilogue>,
      gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
  using Kernel = gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue,
                                             gemm::StreamKScheduler>;

  static cudaError_t launch(const ProductCall& call, const FourBitMatrix& matrix, int32_t count,
                            cudaStream_t stream) {
    constexpr int64_t kOneBatch = 0;
    const typename Kernel::StrideD out_stride{{}, call.out.stride, kOneBatch};
    const typename Kernel::Arguments arguments{
        gemm::GemmUniversalMode::kGemm,
        {call.outputs, count, call.inputs, 1},
        {reinterpret_cast<const Code*>(matrix.codes),
         {int64_t{call.inputs}, {}, kOneBatch},
         static_cast<const Value*>(call.in.data),
         {call.in.stride, {}, kOneBatch},
         matrix.scales,
         {{}, int64_t{call.outputs}, kOneBatch},
         matrix.group_size,
         matrix.offsets},
        {{}, nullptr, out_stride, static_cast<Value*>(call.out.data), out_stride},
        hardware(call.multiprocessors)};
    return run<Kernel>(arguments, call.workspace, kWorkspaceBytes, stream);
  }
};

using cutlass::bfloat16_t;
using cutlass::half_t;

}  // namespace

cudaError_t load_products() {
  cudaFuncAttributes unread;
  for (const cudaError_t code :
       {cudaFuncGetAttributes(&unread, describe_groups_kernel), load<Grouped<bfloat16_t>::Kernel>(),
        load<Grouped<half_t>::Kernel>(), load<Mixed<bfloat16_t>::Kernel>(),
        load<Mixed<half_t>::Kernel>()}) {
    if (code != cudaSuccess) return code;
  }
  return cudaSuccess;
}

cudaError_t multiply_groups(const ProductCall& call, const RowGroup* groups, int32_t group_count,
                            cudaStream_t stream) {
  const auto launch = call.is_bf16 ? Grouped<bfloat16_t>::launch : Grouped<half_t>::launch;
  return launch(call, groups, group_count, stream);
}

cudaError_t multiply_mixed(const ProductCall& call, const FourBitMatrix& matrix, int32_t count,
                           cudaStream_t stream) {
  const auto launch = call.is_bf16 ? Mixed<bfloat16_t>::launch : Mixed<half_t>::launch;
  return launch(call, matrix, count, stream);
}

}  // namespace relight::backend::cuda::hopper
