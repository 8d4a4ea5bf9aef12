relight_test(intake SOURCES queues_test.cpp USES intake)
