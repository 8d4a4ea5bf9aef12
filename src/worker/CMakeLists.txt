relight_program(relight-worker SOURCES cpu_main.cpp USES worker cpu)
if(RELIGHT_CUDA)
  relight_program(relight-worker-cuda SOURCES cuda_main.cpp USES worker cuda cuda_card)
endif()
