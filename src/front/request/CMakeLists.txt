relight_library(request SOURCES mailbox.cpp USES text)
