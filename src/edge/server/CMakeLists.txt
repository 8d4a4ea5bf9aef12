relight_library(server
  SOURCES access_log.cpp overview.cpp questions.cpp reload_socket.cpp server.cpp session.cpp
          status.cpp
  USES fronts http status_page)
