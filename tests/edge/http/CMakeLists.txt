relight_test(http SOURCES gate_test.cpp request_test.cpp USES front_program http)
relight_fuzzer(http SOURCES http_fuzzer.cpp USES http)
