pkg_check_modules(CURL REQUIRED IMPORTED_TARGET GLOBAL libcurl)

relight_library(client SOURCES event_stream.cpp http.cpp openai.cpp USES base PRIVATE PkgConfig::CURL)
