pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

relight_library(telemetry
  SOURCES
    crash_report.cpp fault_journal.cpp metrics.cpp request_log.cpp stats_line.cpp status_board.cpp
    tenant_metrics.cpp
    traces/otlp.cpp traces/trace_environment.cpp traces/trace_exporter.cpp traces/tracer.cpp
  USES client intake threads
  PRIVATE PkgConfig::PROMETHEUS)
