if(NOT RELIGHT_VULKAN)
  return()
endif()

# It needs a driver, so `make vulkan-test` and scripts/gpu-check run it, and ctest does not.
add_executable(vulkan_card_test
  ${PROJECT_SOURCE_DIR}/tests/worker/loop/guessing.cpp
  ${PROJECT_SOURCE_DIR}/tests/worker/models/ranks.cpp
  ${PROJECT_SOURCE_DIR}/tests/worker/models/sight.cpp
  ../model_test.cpp memory_test.cpp paths_test.cpp plan_test.cpp targets.cpp)
target_link_libraries(vulkan_card_test PRIVATE
  relight_op_tests relight_worker relight_cpu relight_vulkan GTest::gmock GTest::gtest_main)
target_compile_options(vulkan_card_test PRIVATE -O0)
set_target_properties(vulkan_card_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Each operation's share of a step, for the speed stage of scripts/gpu-check.
if(RELIGHT_FRONT)
  add_executable(vulkan_card_roofline ../roofline.cpp peaks.cpp)
  target_include_directories(vulkan_card_roofline PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(vulkan_card_roofline PRIVATE relight_bench relight_vulkan)
  set_target_properties(vulkan_card_roofline PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

# Takes the loader's place for tests/gpu/check_lavapipe.py.
add_library(vulkan_faulty_loader SHARED faulty_loader.cpp)
target_include_directories(vulkan_faulty_loader SYSTEM PRIVATE ${RELIGHT_VULKAN_HEADERS})
target_link_libraries(vulkan_faulty_loader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(vulkan_faulty_loader PROPERTIES
  OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/faulty_loader)
