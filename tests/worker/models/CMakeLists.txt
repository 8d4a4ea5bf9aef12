relight_test(models SOURCES model_test.cpp ranks.cpp replacement_test.cpp USES models cpu)
