relight_library(fleet SOURCES fleet.cpp replica_runner.cpp USES telemetry)
