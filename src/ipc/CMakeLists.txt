relight_library(ipc USES protocol)
