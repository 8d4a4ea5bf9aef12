relight_library(backend SOURCES cache_layout.cpp fixed_blocks.cpp USES base)

add_subdirectory(cpu)
if(RELIGHT_CUDA OR RELIGHT_VULKAN)
  add_subdirectory(gpu)
endif()
