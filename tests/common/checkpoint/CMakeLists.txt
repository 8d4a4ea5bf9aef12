relight_test(checkpoint SOURCES adapter_test.cpp config_test.cpp tensors_test.cpp USES models)
relight_fuzzer(checkpoint SOURCES checkpoint_fuzzer.cpp USES models)
