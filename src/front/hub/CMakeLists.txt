find_package(OpenSSL 3 REQUIRED GLOBAL)

relight_library(hub
  SOURCES cache.cpp config.cpp download.cpp hub.cpp listing.cpp patience.cpp remote.cpp
  USES base client
  PRIVATE relight_checkpoint OpenSSL::Crypto)
