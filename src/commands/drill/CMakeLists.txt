relight_library(drill SOURCES command.cpp drill.cpp load.cpp USES client front_program server)
