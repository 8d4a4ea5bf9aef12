relight_library(core USES protocol)
