# The CPU back end and its tests, cross-compiled for 64-bit Arm and run under qemu-user: see
# `make test-arm`. It takes its libraries from the host's headers and sources, so that no package
# of another architecture has to be installed.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(relight_arm LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../../../..)
set(CMAKE_CXX_STANDARD 20)
add_compile_options(-O1 -ffp-contract=off -Wno-psabi)
add_compile_definitions(FMT_HEADER_ONLY)
add_link_options(-static)

add_library(relight_backend INTERFACE)
target_include_directories(relight_backend INTERFACE ${root} ${root}/src)
add_subdirectory(${root}/src/worker/backend/cpu/kernels kernels)

set(base
  check machine result utf8 logging/log logging/log_output memory/arena memory/host_memory
  memory/vault tensors/matrix_source tensors/stored_tensor)
list(TRANSFORM base REPLACE ".+" "${root}/src/common/base/\\0.cpp")
set(folders . cpu cpu/operations cpu/operations/attention cpu/storage)
list(TRANSFORM folders REPLACE ".+" "${root}/src/worker/backend/\\0/*.cpp")
file(GLOB backend CONFIGURE_DEPENDS ${folders})
add_library(product OBJECT ${base} ${backend})
target_link_libraries(product PUBLIC relight_backend)
target_compile_definitions(product PRIVATE RELIGHT_EMULATED)
set_target_properties(product PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(gtest /usr/src/googletest/googletest)
file(GLOB tests CONFIGURE_DEPENDS ${root}/tests/worker/backend/*.cpp ${root}/tests/worker/backend/cpu/*.cpp)
add_executable(cpu_test ${tests} ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
target_include_directories(cpu_test PRIVATE ${gtest} ${gtest}/include)
target_compile_options(cpu_test PRIVATE -O0)
set_source_files_properties(${root}/tests/worker/backend/reference.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(cpu_test PRIVATE product)
foreach(isa IN LISTS RELIGHT_CPU_ISAS)
  target_sources(cpu_test PRIVATE $<TARGET_OBJECTS:relight_cpu_${isa}>)
endforeach()
