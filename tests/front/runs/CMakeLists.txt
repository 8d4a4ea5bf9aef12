relight_test(runs SOURCES beam_search_test.cpp text_flow_test.cpp USES runs)
