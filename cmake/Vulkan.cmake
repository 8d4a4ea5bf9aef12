# glslc and Vulkan's headers. scripts/setup-vulkan finds them, unless both are named.

if(NOT RELIGHT_GLSLC OR NOT RELIGHT_VULKAN_HEADERS)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup-vulkan
    OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" found "${found}")
  list(POP_FRONT found glslc headers)
  set(RELIGHT_GLSLC ${glslc} CACHE FILEPATH "glslc, of 2025 or later")
  set(RELIGHT_VULKAN_HEADERS ${headers} CACHE PATH "The folder that holds vulkan/vulkan_core.h")
endif()
