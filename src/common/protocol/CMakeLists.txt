relight_library(protocol SOURCES injected_fault.cpp messages.cpp USES base)
