# The host's side. It links with relight_cuda_card below, or with the tests' stand-in for that.
relight_library(cuda
  SOURCES
    context.cpp cuda_device.cpp doctor.cpp warm_up.cpp
    plan/attention_plan.cpp
    products/dense.cpp products/fp8.cpp products/grouped.cpp products/mixed.cpp
    runtime/blas.cpp runtime/card.cpp runtime/card_address_space.cpp
    runtime/counters.cpp runtime/errors.cpp runtime/graphs.cpp runtime/nccl_communicator.cpp
    runtime/stream.cpp
    trials/attention_trial.cpp trials/trials.cpp trials/workbench.cpp
    vendor/attender.cpp vendor/ferry.cpp vendor/memory.cpp vendor/products.cpp vendor/queue.cpp
    vendor/vendor.cpp
  USES gpu)
relight_hot(relight_cuda)
target_include_directories(relight_cuda SYSTEM PUBLIC ${RELIGHT_CUDA_INCLUDES})

function(relight_kernels target)
  target_link_libraries(${target} PRIVATE relight_cuda)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
endfunction()

add_library(relight_cuda_card STATIC kernels/module.cu runtime/libraries.cpp)
relight_kernels(relight_cuda_card)
list(JOIN RELIGHT_CUDA_RPATH : rpath)
target_link_libraries(relight_cuda_card PRIVATE ${CUDART_LIBRARY} ${CMAKE_DL_LIBS} rt)
target_link_options(relight_cuda_card INTERFACE LINKER:--enable-new-dtags,-rpath,${rpath})

foreach(size IN LISTS RELIGHT_FLASHINFER_HEAD_SIZES)
  add_library(relight_flashinfer_${size} OBJECT flashinfer/paged.cu)
  relight_kernels(relight_flashinfer_${size})
  target_include_directories(relight_flashinfer_${size} PRIVATE ${RELIGHT_FLASHINFER_INCLUDES})
  target_compile_definitions(relight_flashinfer_${size} PRIVATE RELIGHT_HEAD_SIZE=${size})
  target_sources(relight_cuda_card PRIVATE $<TARGET_OBJECTS:relight_flashinfer_${size}>)
endforeach()

# wgmma needs sm_90a, whose code runs on no other card, so these are the same in every build.
add_library(relight_hopper OBJECT hopper/attention.cu hopper/products.cu)
relight_kernels(relight_hopper)
set_target_properties(relight_hopper PROPERTIES CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF)
target_include_directories(relight_hopper PRIVATE ${RELIGHT_FLASHINFER_INCLUDES})
target_include_directories(relight_hopper SYSTEM PRIVATE ${RELIGHT_FLASHINFER}/cutlass/include)
target_compile_options(relight_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a -diag-suppress=20012,3357)
# As FlashInfer builds it. Otherwise each power of two has code for subnormal results.
set_source_files_properties(hopper/attention.cu PROPERTIES COMPILE_OPTIONS --use_fast_math)
target_sources(relight_cuda_card PRIVATE $<TARGET_OBJECTS:relight_hopper>)
