add_custom_target(programs)
add_custom_target(fuzzers)

# relight_library(NAME SOURCES ... [USES folder...] [PUBLIC lib...] [PRIVATE lib...])
#
# The library for one folder under src/. It sees its own headers and those of the folders that it
# USES, through a link in the build tree, so an include across a forbidden boundary fails to build.
function(relight_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;PUBLIC;PRIVATE" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND relight_)
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${include_root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${folder} SYMBOLIC)
  if(ARG_SOURCES)
    add_library(relight_${name} STATIC ${ARG_SOURCES})
    target_include_directories(relight_${name} PUBLIC ${include_root})
    target_link_libraries(relight_${name} PUBLIC ${ARG_USES} ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  else()
    add_library(relight_${name} INTERFACE)
    target_include_directories(relight_${name} INTERFACE ${include_root})
    target_link_libraries(relight_${name} INTERFACE ${ARG_USES} ${ARG_PUBLIC})
  endif()
endfunction()

# relight_program(NAME SOURCES ... USES folder...): an installed program in bin/.
function(relight_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND relight_)
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(programs ${name})
  install(TARGETS ${name})
endfunction()

# relight_test(NAME SOURCES ... USES folder... [LIBRARIES lib...] [OPTIMIZE])
#
# The GoogleTest program tests/NAME_test. Unless its own code is hot, it is not optimized, which
# halves the time to compile it.
function(relight_test name)
  cmake_parse_arguments(ARG "OPTIMIZE" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND relight_)
  add_executable(${name}_test ${ARG_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(NOT ARG_OPTIMIZE)
    target_compile_options(${name}_test PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0>")
  endif()
  # Tests run in the source tree, and name their fixtures from its root.
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# relight_fuzzer(NAME SOURCES ... USES folder...): the libFuzzer program fuzz/NAME_fuzzer.
function(relight_fuzzer name)
  if(NOT RELIGHT_FUZZ)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND relight_)
  add_executable(${name}_fuzzer ${ARG_SOURCES})
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_fuzzer PRIVATE ${ARG_USES})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name}_fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

# relight_hot(TARGET): its code runs for each step or each weight, so it is worth the longer build.
function(relight_hot target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
endfunction()
