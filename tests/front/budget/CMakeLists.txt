relight_test(budget SOURCES budget_test.cpp USES budget)
