relight_test(telemetry SOURCES health_test.cpp otlp_test.cpp USES telemetry)
