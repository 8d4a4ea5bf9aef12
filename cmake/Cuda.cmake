# The CUDA toolkit and FlashInfer's headers. scripts/setup-cuda finds them, unless both are named.

set(RELIGHT_CUDA_ARCHS "80 86 89 90" CACHE STRING
    "Compute capabilities to build for; the last also gets PTX, for newer cards")
if(NOT CMAKE_CUDA_COMPILER OR NOT RELIGHT_FLASHINFER)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup-cuda
    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" found "${found}")
  list(POP_FRONT found nvcc flashinfer)
  set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "nvcc")
  set(RELIGHT_FLASHINFER ${flashinfer} CACHE PATH "The folder with FlashInfer's include/, cccl/ and cutlass/")
endif()

separate_arguments(CMAKE_CUDA_ARCHITECTURES UNIX_COMMAND ${RELIGHT_CUDA_ARCHS})
list(POP_BACK CMAKE_CUDA_ARCHITECTURES newest)
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES APPEND -real)
list(APPEND CMAKE_CUDA_ARCHITECTURES ${newest})
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # Tests link a stand-in in its place.
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")

cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
find_library(CUDART_LIBRARY cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
foreach(header cublasLt nccl)
  find_path(${header}_FOLDER ${header}.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${toolkit}/include)
  if(NOT ${header}_FOLDER)
    message(FATAL_ERROR "The CUDA toolkit in ${toolkit} lacks ${header}.h. Install NVIDIA's "
                        "libcublas-dev and libnccl-dev, or conda-forge's libcublas-dev and nccl.")
  endif()
endforeach()
set(RELIGHT_CUDA_INCLUDES ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${cublasLt_FOLDER} ${nccl_FOLDER})
# Where the worker looks for cuBLASLt and NCCL, after LD_LIBRARY_PATH.
set(RELIGHT_CUDA_RPATH ${toolkit}/lib64 ${toolkit}/lib /usr/local/cuda/lib64)

# FlashInfer needs a newer CCCL than toolkits have, so its own copy goes first.
set(RELIGHT_FLASHINFER_INCLUDES include cccl/libcudacxx/include cccl/cub cccl/thrust)
list(TRANSFORM RELIGHT_FLASHINFER_INCLUDES PREPEND ${RELIGHT_FLASHINFER}/)
set(RELIGHT_FLASHINFER_HEAD_SIZES 64 128 256)
