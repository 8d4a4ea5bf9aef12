# Compiler and linker settings that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)  # In a unity build, one unit for each target.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")  # See relight_hot.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(cxx_options
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
  # The compiler may not fuse a*b+c by itself: it would do so in one loop and not in its remainder,
  # and a row's result would depend on its place in the batch.
  -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports both wrongly inside the standard library.
  list(APPEND cxx_options -Wno-restrict -Wno-maybe-uninitialized)
  # In a unity build, it takes each included source file for a header.
  list(APPEND cxx_options -Wno-subobject-linkage)
endif()
if(RELIGHT_WERROR)
  list(APPEND cxx_options -Werror)
endif()
if(RELIGHT_SANITIZE)
  list(APPEND cxx_options -fsanitize=${RELIGHT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RELIGHT_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
if(HAVE_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
