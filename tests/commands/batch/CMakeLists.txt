relight_test(batch SOURCES batch_test.cpp USES batch LIBRARIES fake_engine)
