relight_library(batch
  SOURCES batch.cpp entry.cpp line_reader.cpp origin.cpp result_file.cpp window.cpp
  USES api
  PRIVATE OpenSSL::Crypto)
