relight_test(options SOURCES options_test.cpp USES options)
