relight_test(engine
  SOURCES beam_search_test.cpp health_test.cpp kv_plan_test.cpp otlp_test.cpp queues_test.cpp
          text_flow_test.cpp
  USES engine)
