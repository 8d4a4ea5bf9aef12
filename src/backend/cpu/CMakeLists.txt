relight_library(cpu USES backend)
