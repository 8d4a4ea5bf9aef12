relight_library(http
  SOURCES connection.cpp gate.cpp listener.cpp pacer.cpp request.cpp response.cpp server.cpp
          session.cpp stream.cpp
  USES api
  PRIVATE OpenSSL::SSL)
