relight_library(keeper SOURCES headless.cpp host_programs.cpp keeper.cpp worker_process.cpp USES ipc)

relight_program(relight-keeper SOURCES keeper_main.cpp USES keeper)
