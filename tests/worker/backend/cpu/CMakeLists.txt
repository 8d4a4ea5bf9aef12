relight_test(cpu SOURCES ../cache_layout_test.cpp cpu_test.cpp USES cpu op_tests)

foreach(isa IN LISTS RELIGHT_CPU_ISAS)
  add_test(NAME cpu_${isa}_symbols
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols ${CMAKE_NM} ${isa}
            $<TARGET_OBJECTS:relight_cpu_${isa}>
    COMMAND_EXPAND_LISTS)
endforeach()
