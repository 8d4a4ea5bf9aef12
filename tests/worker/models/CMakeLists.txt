relight_test(models SOURCES model_test.cpp ranks.cpp USES models cpu)
