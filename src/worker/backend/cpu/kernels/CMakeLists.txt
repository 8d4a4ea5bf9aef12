# relight_cpu_kernels(ISA LAYER header LANES n [OPTIONS flag...])
#
# The objects relight_cpu_ISA: this folder, compiled in the namespace ISA on top of one layer.
function(relight_cpu_kernels isa)
  cmake_parse_arguments(ARG "" "LAYER;LANES" "OPTIONS" ${ARGN})
  set(sources
    attention/attention.cpp attention/encoder.cpp attention/kv.cpp products/crossed_floats.cpp
    products/integer_matmul.cpp products/matmul.cpp
    recurrent/recurrent.cpp recurrent/state_store.cpp rows.cpp table.cpp)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  add_library(relight_cpu_${isa} OBJECT ${sources})
  target_link_libraries(relight_cpu_${isa} PRIVATE relight_backend)
  target_compile_definitions(relight_cpu_${isa} PRIVATE
    RELIGHT_ISA=${isa} RELIGHT_LANES=${ARG_LANES} RELIGHT_ISA_LAYER="${ARG_LAYER}")
  # Optimized in every kind of build, so that no shared inline function is left out of line.
  target_compile_options(relight_cpu_${isa} PRIVATE -O2 -fno-math-errno ${ARG_OPTIONS})
  # Threads divide the work alike on every path, so one is watched for races, and servers stay fast.
  if(RELIGHT_SANITIZE STREQUAL thread AND NOT isa STREQUAL portable)
    target_compile_options(relight_cpu_${isa} PRIVATE -fno-sanitize=thread)
  endif()
  # GCC's inlining depends on the size of the unit, and these must be as fast in every build.
  set_target_properties(relight_cpu_${isa} PROPERTIES UNITY_BUILD OFF)
endfunction()

set(layers worker/backend/cpu/kernels/simd)
set(isas portable)
relight_cpu_kernels(portable LAYER ${layers}/isa_portable.h LANES 4)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512 avx512_vnni avx512_bf16)
  set(avx2 -mavx2 -mfma -mf16c -mprfchw)
  # GCC 12 warns of its own _mm512_undefined_ps.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -Wno-uninitialized)
  relight_cpu_kernels(avx2 LAYER ${layers}/isa_avx2.h LANES 8 OPTIONS ${avx2})
  relight_cpu_kernels(avx512 LAYER ${layers}/isa_avx512.h LANES 16 OPTIONS ${avx512})
  relight_cpu_kernels(avx512_vnni LAYER ${layers}/isa_avx512.h LANES 16
    OPTIONS ${avx512} -mavx512vnni)
  relight_cpu_kernels(avx512_bf16 LAYER ${layers}/isa_avx512.h LANES 16
    OPTIONS ${avx512} -mavx512vnni -mavx512bf16 -DRELIGHT_BF16_DOT)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas neon neon_bf16)
  relight_cpu_kernels(neon LAYER ${layers}/isa_neon.h LANES 4 OPTIONS -march=armv8.2-a+dotprod)
  relight_cpu_kernels(neon_bf16 LAYER ${layers}/isa_neon.h LANES 4
    OPTIONS -march=armv8.2-a+dotprod+bf16 -DRELIGHT_BF16_DOT)
endif()

set(RELIGHT_CPU_ISAS ${isas} CACHE INTERNAL "The instruction sets that the kernels are built for")
