relight_library(checkpoint
  SOURCES
    adapter.cpp mistral_files.cpp resident_pages.cpp safetensors.cpp tensor_store.cpp
    configs/adapter_config.cpp configs/fields.cpp configs/generation_config.cpp
    configs/model_config.cpp configs/module_pattern.cpp configs/quantization_config.cpp
    configs/pooler_config.cpp configs/rope_config.cpp configs/sentence_transformers.cpp
    matrices/code_grid.cpp matrices/composed_matrix.cpp matrices/dequantize.cpp
    matrices/float_matrix.cpp matrices/quantize.cpp matrices/quantized_matrix.cpp
    matrices/stored_matrix.cpp matrices/transposed_matrix.cpp
  USES base)
relight_hot(relight_checkpoint)
