relight_test(http SOURCES gate_test.cpp request_test.cpp server_test.cpp USES http LIBRARIES fake_engine)
relight_fuzzer(http SOURCES http_fuzzer.cpp USES http)
