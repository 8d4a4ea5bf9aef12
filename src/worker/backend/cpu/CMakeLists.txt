add_subdirectory(kernels)

relight_library(cpu
  SOURCES
    cpu_backend.cpp cpu_device.cpp paths.cpp peaks.cpp stopwatch.cpp thread_pool.cpp
    operations/attention/attention.cpp operations/attention/attention_plan.cpp
    operations/attention/by_head.cpp operations/attention/encoder_attention.cpp
    operations/attention/paged_attention.cpp operations/collectives.cpp
    operations/experts.cpp operations/head.cpp operations/linear.cpp operations/matmul.cpp
    operations/output_rows.cpp operations/recurrent.cpp operations/routing.cpp
    operations/pictures.cpp operations/row_passes.cpp operations/sampler.cpp
    storage/adapters.cpp storage/block_memory.cpp storage/kv_cache.cpp storage/memory.cpp
    storage/packed_matrix.cpp storage/state_cache.cpp storage/weights.cpp
  USES backend
  PRIVATE Threads::Threads)
relight_hot(relight_cpu)
foreach(isa IN LISTS RELIGHT_CPU_ISAS)
  target_sources(relight_cpu PRIVATE $<TARGET_OBJECTS:relight_cpu_${isa}>)
endforeach()
