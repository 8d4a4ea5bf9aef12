#pragma once

#include "worker/backend/operands.h"

namespace relight::backend {

class AttentionOperations {
 public:
  virtual ~AttentionOperations() = default;

  // Normalises and rotates queries (in place) and keys, and stores keys, values and checksums.
  virtual void rope_and_store_kv(Activations qkv, const Attention& attention) = 0;
  // Causal, and always from the stored KV. It reads no slot past a query's own.
  virtual void paged_attention(Activations out, Activations qkv, const Attention& attention) = 0;
  // Normalises and rotates `qkv` in place. Each row then attends to all of its span, or to the rows
  // that are less than a window away on either side. There is no cache, gate or sink.
  virtual void encoder_attention(Activations out, Activations qkv, const Attention& attention) = 0;

  // Multiplies each head of `in` by a matrix of its own, without adapters. What a head has beyond
  // its matrix's inputs is copied to the end of its head in `out`.
  virtual void project_heads(Activations out, Activations in, const Weight& by_head) = 0;
};

}  // namespace relight::backend
