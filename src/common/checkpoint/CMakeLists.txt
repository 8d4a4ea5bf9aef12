relight_library(checkpoint
  SOURCES adapter.cpp adapter_config.cpp code_grid.cpp composed_matrix.cpp dequantize.cpp fields.cpp
          float_matrix.cpp generation_config.cpp model_config.cpp module_pattern.cpp quantization_config.cpp
          quantize.cpp quantized_matrix.cpp resident_pages.cpp rope_config.cpp safetensors.cpp
          sentence_transformers.cpp stored_matrix.cpp tensor_store.cpp
          mistral_files.cpp transposed_matrix.cpp
  USES base)
relight_hot(relight_checkpoint)
