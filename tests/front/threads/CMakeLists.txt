relight_test(threads SOURCES task_queue_test.cpp USES threads)
