relight_test(checkpoint SOURCES config_test.cpp tensors_test.cpp USES models)
relight_fuzzer(checkpoint SOURCES checkpoint_fuzzer.cpp USES models)
