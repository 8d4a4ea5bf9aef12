relight_library(drill SOURCES command.cpp drill.cpp load.cpp USES http client)
relight_runs_once(relight_drill)
