relight_library(calls SOURCES messages.cpp response.cpp USES ipc options)
