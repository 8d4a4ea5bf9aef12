relight_library(protocol SOURCES cache_bounds.cpp injected_fault.cpp messages.cpp USES base)
