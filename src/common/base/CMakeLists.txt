find_package(spdlog REQUIRED)
find_package(fmt REQUIRED GLOBAL)

relight_library(base
  SOURCES arena.cpp check.cpp file.cpp folder.cpp host_memory.cpp json.cpp json_library.cpp log.cpp machine.cpp matrix_source.cpp
          progress_bar.cpp result.cpp stored_tensor.cpp utf8.cpp version.cpp
  PUBLIC Boost::headers fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS RELIGHT_VERSION="${PROJECT_VERSION}")
