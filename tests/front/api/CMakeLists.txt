add_library(fake_engine STATIC fake_engine.cpp)
target_include_directories(fake_engine PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fake_engine PUBLIC relight_engine)
target_compile_options(fake_engine PRIVATE -O0)

relight_test(api
  SOURCES agents_test.cpp fixture.cpp service_test.cpp tools_test.cpp
          openai/chat_test.cpp openai/completions_test.cpp
          responses/responses_test.cpp responses/store_test.cpp
          anthropic/messages_test.cpp
  USES api
  LIBRARIES fake_engine)
relight_fuzzer(request SOURCES fake_engine.cpp request_fuzzer.cpp USES api)
