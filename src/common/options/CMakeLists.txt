pkg_check_modules(YAML_CPP REQUIRED IMPORTED_TARGET GLOBAL yaml-cpp)

relight_library(options
  SOURCES
    bindings.cpp flag.cpp flag_index.cpp help.cpp parse.cpp teams.cpp words.cpp
    files/file_formats.cpp files/yaml.cpp
    table/engine.cpp table/pictures.cpp table/server.cpp table/setting_bindings.cpp
    table/speculation.cpp table/vllm.cpp
  USES base
  PRIVATE relight_protocol PkgConfig::YAML_CPP)
