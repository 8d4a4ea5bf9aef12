relight_library(replay SOURCES command.cpp rerun.cpp script.cpp USES engine)
relight_runs_once(relight_replay)
