add_library(relight_simulator STATIC
  sim/auditor.cpp sim/clients.cpp sim/fake_draft.cpp sim/fake_gallery.cpp sim/fake_group.cpp
  sim/fake_tiers.cpp sim/fake_worker.cpp sim/model.cpp sim/scenario.cpp sim/simulator.cpp)
target_include_directories(relight_simulator PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(relight_simulator PUBLIC relight_core)
target_compile_options(relight_simulator PRIVATE -O1)

relight_test(core
  SOURCES cache_test.cpp drafts_test.cpp fairness_test.cpp parts_test.cpp recovery_test.cpp
          schedules_test.cpp scheduling_test.cpp tiers_test.cpp
  USES core
  LIBRARIES relight_simulator)
