cmake_minimum_required(VERSION 3.24)

find_program(ANY_COMPILER NAMES c++ g++ clang++)
if(NOT ANY_COMPILER AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  message(FATAL_ERROR "Relight needs a C++20 compiler. On Debian or Ubuntu: sudo apt-get install g++")
endif()

project(relight VERSION 0.1.0 LANGUAGES CXX)

option(RELIGHT_FRONT "Build the front; without it only the worker's side, which needs no Rust" ON)
option(RELIGHT_TESTS "Build the tests" ON)
option(RELIGHT_CUDA "Build relight-worker-cuda" OFF)
option(RELIGHT_VULKAN "Build relight-worker-vulkan" OFF)
option(RELIGHT_PYTHON_MODULE "Build the Python package (needs nanobind)" OFF)
option(RELIGHT_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
option(RELIGHT_WERROR "Treat warnings as errors" OFF)
set(RELIGHT_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(cmake/Requirements.cmake)
include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)
if(RELIGHT_CUDA)
  include(cmake/Cuda.cmake)
endif()
if(RELIGHT_VULKAN)
  include(cmake/Vulkan.cmake)
endif()

set(folders
  common/base common/protocol common/ipc common/checkpoint keeper front/core
  worker/backend worker/models worker/loop worker)
if(RELIGHT_FRONT)
  list(APPEND folders
    common/options common/calls common/client
    front/hosts front/hub front/text front/threads front/budget front/request
    front/pictures front/deployment
    front/intake front/telemetry front/fleet front/runs front/engine
    front/api front/program edge/status_page edge/http edge/fronts edge/server
    commands/batch commands/bench commands/replay commands/drill commands/cli)
endif()
if(RELIGHT_PYTHON_MODULE)
  list(APPEND folders commands/python)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(src/${folder})
endforeach()

if(RELIGHT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  foreach(folder IN LISTS folders)
    if(EXISTS ${PROJECT_SOURCE_DIR}/tests/${folder}/CMakeLists.txt)
      add_subdirectory(tests/${folder})
    endif()
  endforeach()
endif()
