// What each shader is given, as push constants. This is both C++ and GLSL: `Address` is 8 bytes,
// all else is 4, and a struct that others hold is a multiple of 8, so the two lay it out alike. C++
// includes it through runtime/arguments.h.

// Activations are float32, and each row starts on a multiple of 16 bytes unless it is only written.
struct RowsView {
  Address data;
  int width;
  int stride;
};

// The bytes of a gpu::Matrix, which tables on the device hold too.
struct MatrixView {
  Address values;
  Address scales;
  Address zeros;
  Address block_scales;
  Address bias;
  Address input_order;
  Address output_order;
  Address row_bytes;
  int rows;
  int columns;
  int group_size;
  float gain;
  int encoding_and_type;  // A byte each.
  int unused;
};

// One layer's part of the cache: see gpu::KvLayer and gpu::PoolPieces.
struct PoolView {
  Address values;
  Address checksums;
  Address shifts;
  int piece_blocks;
  int block_bytes;
  int block_checksums;
  int block_size;
};

struct ActivationView {
  int kind;
  float slope;
  float limit;
  int gated;
};

struct GroupingView {
  Address matrices;
  Address tiles;  // Null if the product is not grouped.
  Address members;
  int members_per_input;
  int count;  // Of the input's rows.
  int tile_count;
  int band;
};

struct NormView {
  Address scale;
  Address bias;
  float epsilon;
  int size;  // Negative if the mean is subtracted.
};

struct StatesView {
  PoolView pool;
  Address places;
  Address spans;
  Address lists;
  int state_blocks;
  int unused;
};

// How values are stored. The first four are also the types of the KV cache.
const int kFloat32Format = 0;
const int kFloat16Format = 1;
const int kBfloat16Format = 2;
const int kFp8Format = 3;
const int kInt8Format = 4;
const int kInt4Format = 5;
const int kMxfp4Format = 6;
const int kNvfp4Format = 7;

// Products take columns in chunks of this many, which share a scale.
const int kChunk = 32;
// A chunk of inputs rounded to bytes: the codes, their scale, their sum, and two unused words.
const int kRoundedChunkWords = 12;
// A row of inputs rounded to float16 starts with its scale, and three unused words.
const int kHalfRowHeaderWords = 4;

// Attention takes keys in segments of this many positions, and this many query heads at once.
const int kSegment = 128;
const int kQueries = 32;

struct ProductArguments {
  RowsView result;
  RowsView source;
  MatrixView matrix;
  GroupingView grouping;
  ActivationView activation;
  int accumulates;
};

struct RoundArguments {
  RowsView result;
  RowsView source;
};

struct ArrangeArguments {
  RowsView result;
  RowsView source;
  MatrixView matrix;
  GroupingView grouping;
};

struct EpilogueArguments {
  RowsView result;
  RowsView source;
  ActivationView activation;
};

struct NormalizeArguments {
  RowsView result;
  RowsView source;
  RowsView residual;
  NormView norm;
  Address adapters;
  Address adapted_scales;
  Address adapted_biases;
  float branch_scale;
  float sum_scale;
  int normalizes_residual;
};

const int kAddRule = 0;
const int kMultiplyRule = 1;
const int kCopyRule = 2;
const int kClampRule = 3;
const int kSumRanksRule = 4;

struct CombineArguments {
  RowsView result;
  RowsView source;
  Address picks;  // If not null, the row of the source for each of the result.
  int rule;
  float scale;
  float least;
  float most;
  int ranks;
  int rank_stride;
};

struct PoolArguments {
  RowsView result;
  RowsView source;
  Address spans;
  int takes_last;
  int takes_mean;
};

struct LookupArguments {
  RowsView result;
  RowsView residual;  // Cleared, if it has data.
  MatrixView table;
  Address indices;
  Address last_tokens;
  Address adapters;
  Address replacements;
  Address adapter_tables;  // If not null, these are read in place of `table`.
  int first_index;
  float scale;
  int accumulates;
};

struct StoreArguments {
  RowsView qkv;
  PoolView pool;
  NormView norms[3];  // Of queries, keys and values.
  Address positions;
  Address page_starts;
  Address pages;
  Address live_count;
  Address rope_table;
  Address rope_axes;
  Address coordinates;
  Address query_scales;
  int heads;
  int kv_heads;
  int head_size;
  int query_step;
  int rope_dimensions;
  int rope_first;
  int rope_gap;  // -1 if pairs are neighbours.
  int format;
  float key_scale;
  float value_scale;
};

struct SpanningNormArguments {
  RowsView qkv;
  NormView norms[2];
  Address means;
  int first_key;
  int ranks;  // 0 to measure the means, and not to apply them.
  int count;
};

// Some rows of one span, and the segments of keys that they attend to.
struct AttentionItem {
  int first_row;
  int rows;
  int first_segment;
  int end_segment;
  int slot;       // Of the first row's partial result, or -1 if the result is whole.
  int slot_step;  // From one row to the next.
};

// A row's partial results, in order of position.
struct RowSlots {
  int first;
  int count;
};

struct AttendArguments {
  RowsView result;
  RowsView qkv;
  PoolView pool;  // Without values for an encoder, whose keys are in `qkv`.
  Address items;
  Address item_count;
  Address row_slots;
  Address partials;
  Address positions;
  Address remaining;
  Address view_ends;
  Address page_starts;
  Address pages;
  Address sinks;
  Address distance_bias;
  int item_step;
  int heads;
  int kv_heads;
  int head_size;
  int value_size;
  int is_latent;
  int is_gated;
  int window;
  int bias_radius;
  float scale;
  float value_scale;
  float softcap;
};

struct CheckArguments {
  PoolView pool;
  Address damaged;
  Address checks;
  Address extents;  // Null for KV.
  int head_size;
  int format;
};

struct RouteArguments {
  RowsView logits;
  Address experts;
  Address weights;
  Address choice_bias;
  Address expert_scales;
  int top_k;
  int groups;
  int top_groups;
  int is_softmax;
  int renormalizes;
  float epsilon;
  float scale;
};

struct GroupArguments {
  Address tiles;
  Address members;
  Address experts;  // Null to group by head.
  Address live_count;
  int tile_count;
  int tile_size;
  int matrices;
  int first_row;
  int count;
  int top_k;
};

struct MixArguments {
  RowsView result;
  RowsView assignments;
  RowsView shared_expert;
  RowsView shared_gate;
  Address weights;
  int top_k;
};

struct ConvolveArguments {
  RowsView result;
  RowsView source;
  StatesView states;
  Address weights;
  Address bias;
  int channels;
  int is_gated;
};

struct ScanArguments {
  RowsView result;
  RowsView qkv;
  RowsView controls;
  StatesView states;
  Address step_bias;
  Address rates;
  Address skips;  // Null for the delta rule.
  int heads;
  int key_heads;
  int key_size;
  int value_size;
  int first_control;
  float least_step;
  float most_step;
  float length_epsilon;
};

struct GatedNormArguments {
  RowsView values;
  RowsView gates;
  Address scale;  // Null to write this rank's sums to `shares`, and no more.
  Address shares;
  float epsilon;
  int gate_first;
  int group_size;
  int ranks_per_group;
  int count;
};

struct DrawArguments {
  RowsView logits;
  Address work;
  Address tasks;
  Address masks;
  Address edits;
  Address results;
  Address tops;
  Address last_tokens;
  float scale;
  float softcap;
  int reports_processed;
  int reports_logits;
};

struct FaultArguments {
  Address word;
  int spins;
};
