find_package(fmt REQUIRED GLOBAL)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

relight_library(base
  SOURCES
    base64.cpp check.cpp json.cpp json_library.cpp machine.cpp result.cpp text.cpp utf8.cpp
    version.cpp
    files/crash_report_files.cpp files/file.cpp files/folder.cpp files/held_file.cpp
    files/pinned_folder.cpp files/private_folder.cpp
    logging/log.cpp logging/log_output.cpp logging/progress_bar.cpp
    memory/arena.cpp memory/host_memory.cpp memory/vault.cpp
    tensors/matrix_source.cpp tensors/stored_tensor.cpp
    tensors/vector_math.cpp
  PUBLIC Boost::headers fmt::fmt Threads::Threads
  PRIVATE PkgConfig::XXHASH)
relight_hot(relight_base)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS RELIGHT_VERSION="${PROJECT_VERSION}")
