relight_test(worker SOURCES communicator_test.cpp step_loop_test.cpp step_test.cpp USES worker)
if(RELIGHT_GLOO AND GLOO_LIBRARY)
  target_compile_definitions(worker_test PRIVATE HAVE_GLOO)
endif()
