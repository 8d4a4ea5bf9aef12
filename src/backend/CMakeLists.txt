relight_library(backend USES base)
