relight_library(hub USES base)
