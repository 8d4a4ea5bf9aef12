relight_library(text USES base)
