# The tests of every operation against the reference. A program links these objects and defines
# targets(), which lists the devices to run them on.
add_library(relight_op_tests OBJECT
  attention_test.cpp encoder_test.cpp linear_test.cpp pictures_test.cpp recurrent_test.cpp reference.cpp rig.cpp rows_test.cpp test_matrix.cpp)
target_include_directories(relight_op_tests PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(relight_op_tests PUBLIC relight_backend GTest::gtest)
set_source_files_properties(attention_test.cpp encoder_test.cpp linear_test.cpp pictures_test.cpp recurrent_test.cpp rig.cpp rows_test.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

add_subdirectory(cpu)
add_subdirectory(gpu/cuda)
add_subdirectory(gpu/vulkan)
