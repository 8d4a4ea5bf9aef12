relight_library(options USES base)
