# The host's side of every GPU. What differs between vendors is behind the interfaces of vendor/.
relight_library(gpu
  SOURCES
    context.cpp gpu_backend.cpp stopwatch.cpp
    operations/by_head.cpp operations/experts.cpp operations/linear.cpp
    operations/paged_attention.cpp operations/recurrent.cpp operations/row_passes.cpp
    operations/pictures.cpp operations/sampler.cpp
    plan/adapter_tiles.cpp plan/budget.cpp plan/draw_plan.cpp plan/packing.cpp plan/step_plan.cpp
    storage/adapters.cpp storage/buffers.cpp storage/kv_cache.cpp storage/matrix_writer.cpp
    storage/uploader.cpp storage/weights.cpp
    vendor/group.cpp
  USES backend)
relight_hot(relight_gpu)

if(RELIGHT_CUDA)
  add_subdirectory(cuda)
endif()
if(RELIGHT_VULKAN)
  add_subdirectory(vulkan)
endif()
