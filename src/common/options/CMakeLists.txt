pkg_check_modules(YAML_CPP REQUIRED IMPORTED_TARGET GLOBAL yaml-cpp)

relight_library(options
  SOURCES bindings.cpp file_formats.cpp flag.cpp flag_index.cpp help.cpp parse.cpp setting_bindings.cpp
          table_engine.cpp table_pictures.cpp table_server.cpp table_speculation.cpp table_vllm.cpp
          teams.cpp words.cpp yaml.cpp
  USES base
  PRIVATE relight_protocol PkgConfig::YAML_CPP)
