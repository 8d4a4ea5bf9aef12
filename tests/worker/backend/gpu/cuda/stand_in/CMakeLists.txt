# relight_cuda_stand_in: what relight_cuda_card is, but for the CPU and under AddressSanitizer.

set(sanitizers -fsanitize=address,alignment -fno-sanitize-recover=all)

# FlashInfer's attention, copied so as to mend what only nvcc accepts.
set(flashinfer ${CMAKE_CURRENT_BINARY_DIR}/include)
file(GLOB_RECURSE headers RELATIVE ${RELIGHT_FLASHINFER}/include
  ${RELIGHT_FLASHINFER}/include/flashinfer/*.cuh ${RELIGHT_FLASHINFER}/include/flashinfer/*.h)
list(FILTER headers INCLUDE REGEX "^flashinfer/(attention/)?[^/]*$")
foreach(header IN LISTS headers)
  file(READ ${RELIGHT_FLASHINFER}/include/${header} text)
  string(REPLACE ">::cast<" ">::template cast<" text "${text}")
  string(REGEX REPLACE "smem\\.(load_[0-9]+b_async|get_permuted_offset)<" "smem.template \\1<" text "${text}")
  string(REPLACE "extern __shared__ uint8_t smem[]" "auto& smem = relight::stand_in::shared_memory" text "${text}")
  string(REGEX REPLACE "#include <(cooperative_groups.h|cuda/pipeline)>" "" text "${text}")
  string(REGEX REPLACE "\"(=?)h\"\\(" "\"\\1r\"(" text "${text}")
  file(WRITE ${flashinfer}/mended "${text}")
  configure_file(${flashinfer}/mended ${flashinfer}/${header} COPYONLY)
endforeach()

add_library(relight_cuda_stand_in STATIC cublas.cpp driver.cpp grid.cpp hopper.cpp nccl.cpp runtime.cpp)
target_include_directories(relight_cuda_stand_in PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(relight_cuda_stand_in PUBLIC relight_cuda)
target_compile_options(relight_cuda_stand_in PRIVATE -fno-strict-aliasing)
relight_hot(relight_cuda_stand_in)
target_link_options(relight_cuda_stand_in INTERFACE ${sanitizers})
set_source_files_properties(grid.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=all SKIP_UNITY_BUILD_INCLUSION ON)

target_include_directories(relight_cuda_stand_in BEFORE PRIVATE
  include ${RELIGHT_FLASHINFER}/cccl/libcudacxx/include)
target_include_directories(relight_cuda_stand_in SYSTEM PRIVATE ${flashinfer})

# add_kernels(NAME FILE [OPTION...]): compiles a .cu file of src/worker/backend/gpu/cuda as C++.
function(add_kernels name file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include \"worker/backend/gpu/cuda/${file}\"\n")
  target_sources(relight_cuda_stand_in PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES
    COMPILE_OPTIONS "${sanitizers};-O1;-g1;-Wno-unknown-pragmas;${ARGN}" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

add_kernels(kernels kernels/module.cu)
foreach(size IN LISTS RELIGHT_FLASHINFER_HEAD_SIZES)
  add_kernels(flashinfer_${size} flashinfer/paged.cu
    -DRELIGHT_HEAD_SIZE=${size} -include${CMAKE_CURRENT_SOURCE_DIR}/flashinfer_ptx.h)
endforeach()
