find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

relight_library(python SOURCES doorbell.cpp request_json.cpp shared_engine.cpp USES api)

# From Python 3.12 on, one wheel serves every later version.
nanobind_add_module(_native NB_STATIC STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN relight module.cpp)
target_link_libraries(_native PRIVATE relight_python)
# Another package in the process may hold its own copy of the same crates, or of Boost.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

# build/python holds the package as a wheel would, but made of links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/relight)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
set(sources ${PROJECT_SOURCE_DIR}/python/relight)
file(GLOB entries RELATIVE ${sources} CONFIGURE_DEPENDS ${sources}/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${sources}/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION relight)
endif()
