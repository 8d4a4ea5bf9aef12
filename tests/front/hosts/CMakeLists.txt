add_executable(scripted_worker scripted_worker.cpp)
target_include_directories(scripted_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(scripted_worker PRIVATE relight_ipc)

relight_test(hosts
  SOURCES cluster_test.cpp hosts_test.cpp parts_test.cpp test_cluster.cpp
  USES hosts)
add_dependencies(hosts_test relight-keeper scripted_worker)
target_compile_definitions(hosts_test PRIVATE
  KEEPER_PROGRAM="$<TARGET_FILE:relight-keeper>"
  SCRIPTED_WORKER_PROGRAM="$<TARGET_FILE:scripted_worker>")
