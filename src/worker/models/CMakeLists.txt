relight_library(models
  SOURCES adapters.cpp attention.cpp bert.cpp decoder.cpp feed_forward.cpp gemma.cpp gpt2.cpp
          granite.cpp llama.cpp loader.cpp mixtral.cpp model.cpp network.cpp phi3.cpp qwen.cpp
          rope.cpp shares.cpp
  USES backend checkpoint)
relight_runs_once(relight_models)
