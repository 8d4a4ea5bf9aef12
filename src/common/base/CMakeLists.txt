find_package(fmt REQUIRED GLOBAL)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

relight_library(base
  SOURCES arena.cpp base64.cpp check.cpp file.cpp folder.cpp held_file.cpp host_memory.cpp json.cpp json_library.cpp log.cpp log_output.cpp machine.cpp matrix_source.cpp
          pinned_folder.cpp progress_bar.cpp result.cpp stored_tensor.cpp utf8.cpp vault.cpp version.cpp
  PUBLIC Boost::headers fmt::fmt Threads::Threads
  PRIVATE PkgConfig::XXHASH)
relight_hot(relight_base)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS RELIGHT_VERSION="${PROJECT_VERSION}")
