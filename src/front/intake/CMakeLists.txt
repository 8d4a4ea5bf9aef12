relight_library(intake
  SOURCES admission.cpp cost.cpp fingerprint.cpp guide.cpp intake.cpp pooled_prompts.cpp
          pooling.cpp pictures.cpp prompt_encoder.cpp sampling_rules.cpp
  USES deployment
  PRIVATE PkgConfig::XXHASH)
