relight_library(threads SOURCES event_loop.cpp task_pool.cpp USES base)
