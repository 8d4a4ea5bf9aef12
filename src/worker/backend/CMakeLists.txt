relight_library(backend USES base)

add_subdirectory(cpu)
if(RELIGHT_CUDA)
  add_subdirectory(gpu/cuda)
endif()
