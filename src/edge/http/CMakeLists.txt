relight_library(http
  SOURCES access_log.cpp connection.cpp gate.cpp listener.cpp pacer.cpp request.cpp response.cpp
          server.cpp session.cpp stream.cpp uploads.cpp
  USES api threads
  PRIVATE OpenSSL::SSL)
