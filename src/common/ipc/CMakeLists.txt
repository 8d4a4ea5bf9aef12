find_package(OpenSSL REQUIRED COMPONENTS Crypto GLOBAL)

relight_library(ipc
  SOURCES
    channel.cpp cpu_shares.cpp handshake.cpp last_words.cpp network.cpp poller.cpp process.cpp
    program.cpp
    keeper/keeper_link.cpp keeper/keeper_messages.cpp
    lending/borrowed_folder.cpp lending/estate.cpp lending/shelf.cpp
  USES protocol
  PRIVATE OpenSSL::Crypto)
