relight_library(calls SOURCES response.cpp USES ipc options)
