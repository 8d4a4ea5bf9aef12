relight_test(bench SOURCES load_test.cpp roofline_test.cpp workload_test.cpp USES bench)
