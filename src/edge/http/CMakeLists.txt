find_package(OpenSSL 3 REQUIRED GLOBAL)

relight_library(http
  SOURCES connection.cpp gate.cpp listener.cpp pacer.cpp request.cpp response.cpp stream.cpp uploads.cpp
  USES calls
  PRIVATE OpenSSL::SSL)
