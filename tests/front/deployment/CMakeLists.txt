relight_test(deployment SOURCES kv_plan_test.cpp USES deployment)
