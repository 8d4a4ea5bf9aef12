pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

relight_library(telemetry
  SOURCES crash_report.cpp fault_journal.cpp metrics.cpp otlp.cpp request_log.cpp stats_line.cpp
          status_board.cpp tenant_metrics.cpp trace_environment.cpp trace_exporter.cpp tracer.cpp
  USES client intake threads
  PRIVATE PkgConfig::PROMETHEUS)
