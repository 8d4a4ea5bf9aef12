# Callers see engine.h and the request. The rooms behind it are private.
relight_library(engine SOURCES driver.cpp service.cpp USES options request PRIVATE relight_runs)
