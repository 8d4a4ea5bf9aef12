relight_library(pictures
  SOURCES addresses.cpp fetcher.cpp pixels.cpp processor.cpp sources.cpp
  USES client models options protocol text)
