relight_test(base SOURCES arena_test.cpp machine_test.cpp small_floats_test.cpp text_test.cpp USES base)
