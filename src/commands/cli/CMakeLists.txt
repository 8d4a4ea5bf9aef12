relight_library(cli
  SOURCES
    collect_env.cpp
    commands.cpp
    doctor.cpp
    program_folder.cpp
    reload.cpp
    run_batch.cpp
    serve.cpp
    talk.cpp
  USES batch bench client drill front_program keeper replay server)

relight_program(relight SOURCES main.cpp USES cli)
