relight_library(hosts
  SOURCES cluster.cpp gate.cpp host.cpp process_group.cpp process_group_answers.cpp rank.cpp ray.cpp
          startup_watch.cpp
  USES keeper)

# Beside the programs, so that it is found with or without the Python package.
configure_file(${PROJECT_SOURCE_DIR}/python/relight/ray_hosts.py ${PROJECT_BINARY_DIR}/bin/relight-ray.py COPYONLY)
install(FILES ${PROJECT_BINARY_DIR}/bin/relight-ray.py TYPE BIN)
