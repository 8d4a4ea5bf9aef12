// The cache's blocks. A block of KV has [keys or values, heads, slots] vectors, each with a
// checksum, and one of states has tiles, each with a checksum.

int bytes_per_value(int format) {
  return format == kFloat32Format ? 4 : format == kFp8Format ? 1 : 2;
}

// `first` is in the first block, and `stride` is from one block of a piece to the next.
Address in_block(PoolView pool, Address first, int stride, int block) {
  const int piece = block / pool.piece_blocks;
  return advance(first + ConstAddresses(pool.shifts).at[piece], block - piece * pool.piece_blocks,
                 stride);
}

Address values_of(PoolView pool, int block) {
  return in_block(pool, pool.values, pool.block_bytes, block);
}

Words checksums_of(PoolView pool, int block) {
  return Words(in_block(pool, pool.checksums, 4 * pool.block_checksums, block));
}

// A checksum is the sum of this over its values. It is a bijection of the bits, so a change to any
// one value is certain to show, and it depends on the place, so a copy of another vector fails.
uint hash_value(int place, int index, uint bits) {
  uint x = bits + uint(place + 1) * 0x9e3779b9u + uint(index) * 0x7f4a7c15u;
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// The bits of one value, wherever it lies in its word.
uint load_bits(int format, Address vector, int index) {
  const int size = bytes_per_value(format);
  const Address at = vector + uint(index * size);
  const uint byte = uint(at) & 3u;
  const uint word = ConstWords(at - byte).at[0] >> 8 * byte;
  return size == 4 ? word : word & (1u << 8 * size) - 1;
}
