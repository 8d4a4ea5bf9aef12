relight_library(front_program SOURCES dispatcher.cpp front.cpp lent_estate.cpp outbox.cpp plan.cpp USES api threads)

relight_program(relight-front SOURCES front_main.cpp USES front_program)
