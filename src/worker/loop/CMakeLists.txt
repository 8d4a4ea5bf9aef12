relight_library(worker
  SOURCES
    fault_injector.cpp model_files.cpp rank_setup.cpp run.cpp step_gate.cpp step_loop.cpp worker.cpp
    collectives/group_communicator.cpp collectives/shared_memory_communicator.cpp
    steps/drafting.cpp steps/gallery.cpp steps/sequence.cpp steps/slot_table.cpp steps/step.cpp
    steps/view_checks.cpp
    tiers/arithmetic.cpp tiers/copy_lane.cpp tiers/disk_file.cpp tiers/disk_room.cpp
    tiers/tier_setup.cpp tiers/tier_store.cpp
  USES models ipc)
relight_hot(relight_worker)

option(RELIGHT_GLOO "Let a replica span hosts, if Gloo is installed" ON)
find_library(GLOO_LIBRARY gloo)
if(RELIGHT_GLOO AND GLOO_LIBRARY)
  target_sources(relight_worker PRIVATE collectives/gloo_communicator.cpp)
  target_link_libraries(relight_worker PRIVATE ${GLOO_LIBRARY})
else()
  target_sources(relight_worker PRIVATE collectives/gloo_absent.cpp)
endif()
