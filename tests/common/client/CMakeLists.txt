relight_test(client SOURCES event_stream_test.cpp USES client)
