find_package(OpenSSL REQUIRED COMPONENTS Crypto GLOBAL)

relight_library(ipc
  SOURCES borrowed_folder.cpp channel.cpp cpu_shares.cpp estate.cpp handshake.cpp keeper_link.cpp keeper_messages.cpp last_words.cpp network.cpp
          poller.cpp process.cpp program.cpp shelf.cpp
  USES protocol
  PRIVATE OpenSSL::Crypto)
