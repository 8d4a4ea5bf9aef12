relight_library(request SOURCES mailbox.cpp scores.cpp USES budget text)
