if(NOT RELIGHT_CUDA)
  return()
endif()
add_subdirectory(stand_in)

add_library(relight_cuda_tests OBJECT
  ${PROJECT_SOURCE_DIR}/tests/worker/loop/guessing.cpp
  ${PROJECT_SOURCE_DIR}/tests/worker/models/ranks.cpp
  ${PROJECT_SOURCE_DIR}/tests/worker/models/sight.cpp
  attention_test.cpp cases.cpp ../model_test.cpp nccl_test.cpp plan_test.cpp products_test.cpp runtime_test.cpp
  targets.cpp)
target_include_directories(relight_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(relight_cuda_tests PUBLIC relight_worker relight_cpu relight_cuda GTest::gmock)
target_compile_options(relight_cuda_tests PRIVATE -O0)

# The same tests twice: on the stand-in for ctest, and on a card for scripts/gpu-check.
relight_test(cuda SOURCES trials_test.cpp USES op_tests cuda_tests cuda_stand_in)
add_executable(cuda_card_test)
target_link_libraries(cuda_card_test PRIVATE
  relight_op_tests relight_cuda_tests relight_cuda_card GTest::gtest_main)
set_target_properties(cuda_card_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The whole worker on the stand-in, for `scripts/gpu-check --stand-in`.
add_executable(cuda_stand_in_worker ${PROJECT_SOURCE_DIR}/src/worker/cuda_main.cpp)
target_link_libraries(cuda_stand_in_worker PRIVATE relight_worker relight_cuda_stand_in)
set_target_properties(cuda_stand_in_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Each operation's share of a step, for the speed stage of scripts/gpu-check.
if(RELIGHT_FRONT)
  add_library(relight_cuda_roofline OBJECT ../roofline.cpp peaks.cpp)
  target_include_directories(relight_cuda_roofline PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(relight_cuda_roofline PUBLIC relight_bench relight_cuda)
  foreach(kind card stand_in)
    add_executable(cuda_${kind}_roofline)
    target_link_libraries(cuda_${kind}_roofline PRIVATE relight_cuda_roofline relight_cuda_${kind})
    set_target_properties(cuda_${kind}_roofline PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  endforeach()
endif()
