add_subdirectory(kernels)

relight_library(cpu
  SOURCES
    adapters.cpp attention.cpp block_memory.cpp by_head.cpp collectives.cpp cpu_backend.cpp
    cpu_device.cpp experts.cpp head.cpp kv_cache.cpp linear.cpp matmul.cpp memory.cpp
    output_rows.cpp packed_matrix.cpp paths.cpp peaks.cpp recurrent.cpp routing.cpp row_passes.cpp
    sampler.cpp state_cache.cpp stopwatch.cpp thread_pool.cpp weights.cpp
  USES backend
  PRIVATE Threads::Threads)
relight_hot(relight_cpu)
foreach(isa IN LISTS RELIGHT_CPU_ISAS)
  target_sources(relight_cpu PRIVATE $<TARGET_OBJECTS:relight_cpu_${isa}>)
endforeach()
