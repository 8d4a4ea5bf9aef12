# Each shader is compiled to a list of words, which spirv.cpp includes.
set(shaders
  attention/attend_floats attention/attend_matrices attention/check attention/merge
  attention/spanning_norm attention/store_kv
  experts/group experts/mix experts/route
  products/arrange products/epilogue products/multiply_bytes products/multiply_floats
  products/multiply_matrices products/round_to_bytes products/round_to_halves
  recurrent/convolve recurrent/gated_norm recurrent/scan
  rows/combine rows/fault rows/look_up rows/normalize rows/pool
  sampling/draw)
foreach(shader IN LISTS shaders)
  cmake_path(GET shader FILENAME name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/shaders/${shader}.comp)
  set(words ${CMAKE_CURRENT_BINARY_DIR}/${name}.words)
  add_custom_command(OUTPUT ${words} DEPENDS ${source} DEPFILE ${words}.d
    COMMAND ${RELIGHT_GLSLC} --target-env=vulkan1.3 -Werror -mfmt=c -MD
            -I${CMAKE_CURRENT_SOURCE_DIR}/shaders/include ${source} -o ${words})
  list(APPEND compiled ${words})
  string(APPEND arrays "constexpr uint32_t ${name}[] =\n#include \"${name}.words\"\n;\n")
  string(APPEND entries "{\"${name}\", ${name}}, ")
endforeach()
configure_file(runtime/spirv.cpp.in spirv.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/spirv.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

relight_library(vulkan
  SOURCES
    doctor.cpp vulkan_device.cpp
    plan/attention_plan.cpp plan/product_plan.cpp
    runtime/buffer.cpp runtime/card.cpp runtime/choice.cpp runtime/driver.cpp runtime/open_card.cpp
    runtime/time_stamps.cpp runtime/timeline.cpp
    vendor/attender.cpp vendor/ferry.cpp vendor/host_group.cpp vendor/kernels.cpp
    vendor/memory.cpp vendor/products.cpp vendor/queue.cpp vendor/vendor.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/spirv.cpp ${compiled}
  USES gpu
  PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(relight_vulkan SYSTEM PUBLIC ${RELIGHT_VULKAN_HEADERS})
