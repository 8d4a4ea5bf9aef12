# The program links once the engine and the cluster have their sources.
foreach(folder engine ipc)
  get_target_property(type relight_${folder} TYPE)
  if(type STREQUAL INTERFACE_LIBRARY)
    return()
  endif()
endforeach()

relight_library(cli
  SOURCES
    collect_env.cpp
    commands.cpp
    program_folder.cpp
    serve.cpp
    talk.cpp
  USES http client)

relight_program(relight SOURCES main.cpp USES cli)
