file(GLOB adapters CONFIGURE_DEPENDS adapters/*.cpp)
file(GLOB drafts CONFIGURE_DEPENDS drafts/*.cpp)
file(GLOB parts CONFIGURE_DEPENDS parts/*.cpp)
file(GLOB towers CONFIGURE_DEPENDS towers/*.cpp)
file(GLOB families CONFIGURE_DEPENDS families/*.cpp)

# It uses only the seam and no device, so the front links it too, to learn what a model needs.
relight_library(models
  SOURCES family.cpp load_record.cpp loader.cpp model.cpp network.cpp pooler.cpp precision.cpp
          registry.cpp rope.cpp shares.cpp ${adapters} ${drafts} ${parts} ${families} ${towers}
  USES backend checkpoint)
