relight_test(worker
  SOURCES communicator_test.cpp disk_file_test.cpp drafting_test.cpp guessing.cpp step_loop_test.cpp
          step_test.cpp tier_store_test.cpp ../models/ranks.cpp
  USES worker cpu)
if(RELIGHT_GLOO AND GLOO_LIBRARY)
  target_compile_definitions(worker_test PRIVATE HAVE_GLOO)
endif()
