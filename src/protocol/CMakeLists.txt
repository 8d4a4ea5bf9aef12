relight_library(protocol USES base)
