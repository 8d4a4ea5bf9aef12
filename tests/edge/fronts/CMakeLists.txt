relight_test(fronts SOURCES messages_test.cpp metrics_ledger_test.cpp model_field_test.cpp suspects_test.cpp USES fronts)
relight_fuzzer(model_field SOURCES model_field_fuzzer.cpp USES fronts)
