relight_library(request SOURCES mailbox.cpp USES budget text)
