relight_library(replay SOURCES command.cpp rerun.cpp script.cpp USES telemetry)
