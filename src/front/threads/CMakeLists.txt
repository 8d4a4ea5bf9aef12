relight_library(threads SOURCES event_loop.cpp task_pool.cpp task_queue.cpp USES base)
