relight_test(protocol SOURCES protocol_test.cpp USES protocol)
relight_fuzzer(messages SOURCES messages_fuzzer.cpp USES protocol)
