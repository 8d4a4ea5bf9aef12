find_package(OpenSSL REQUIRED COMPONENTS Crypto GLOBAL)

relight_library(ipc
  SOURCES channel.cpp cluster.cpp cpu_shares.cpp gate.cpp handshake.cpp headless.cpp host.cpp keeper.cpp
          keeper_link.cpp keeper_messages.cpp last_words.cpp network.cpp poller.cpp process.cpp process_group.cpp
          process_group_answers.cpp rank.cpp ray.cpp startup_watch.cpp worker_process.cpp
  USES protocol
  PRIVATE OpenSSL::Crypto)

relight_program(relight-keeper SOURCES keeper_main.cpp USES ipc)

# Beside the programs, so that it is found with or without the Python package.
configure_file(${PROJECT_SOURCE_DIR}/python/relight/ray_hosts.py ${PROJECT_BINARY_DIR}/bin/relight-ray.py COPYONLY)
install(FILES ${PROJECT_BINARY_DIR}/bin/relight-ray.py TYPE BIN)
