relight_test(models SOURCES model_test.cpp pooling_test.cpp ranks.cpp replacement_test.cpp sight.cpp tower_test.cpp USES models cpu)
