pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

relight_library(engine
  SOURCES adapters.cpp admission.cpp beam_lane.cpp beam_search.cpp choice_lane.cpp choice_meter.cpp
          crash_report.cpp delta_writer.cpp deployment.cpp driver.cpp event_loop.cpp
          fault_journal.cpp fingerprint.cpp fleet.cpp guide.cpp intake.cpp kv_plan.cpp mailbox.cpp
          mask_maker.cpp metrics.cpp otlp.cpp prompt_encoder.cpp replica_runner.cpp request_log.cpp
          run.cpp runs.cpp sampling_rules.cpp served_model.cpp service.cpp stats_line.cpp
          status_board.cpp task_pool.cpp tracer.cpp
  USES core ipc text checkpoint hub options client
  PRIVATE PkgConfig::PROMETHEUS PkgConfig::XXHASH)
