relight_library(cli
  SOURCES
    collect_env.cpp
    commands.cpp
    doctor.cpp
    program_folder.cpp
    run_batch.cpp
    serve.cpp
    talk.cpp
  USES batch bench http client drill keeper replay)

relight_program(relight SOURCES main.cpp USES cli)
