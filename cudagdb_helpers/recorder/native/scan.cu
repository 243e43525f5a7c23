/* Counts the NaNs, infinities and unwritten elements of buffers. The driver compiles scan.ptx, which
 * scripts/build-scan makes from this file, so that no one needs nvcc to build the recorder.
 */
#include "scan.h"

typedef unsigned long long Word;

struct Bits {
  unsigned width; /* in bytes */
  Word screen;    /* every odd element has all of these set */
  Word magnitude, lowest_nan, highest_nan, infinity, unwritten, one;
};

static const Word FILLED = FILL * 0x0001000100010001ull;
static __constant__ Bits FORMATS[OTHER] = {
    {},
    {8, 0x7ffull << 52, ~0ull >> 1, (0x7ffull << 52) + 1, ~0ull >> 1, 0x7ffull << 52, FILLED, 0x3ffull << 52},
    {4, 0x7f800000, 0x7fffffff, 0x7f800001, 0x7fffffff, 0x7f800000, FILLED >> 32, 0x3f800000},
    {2, 0x7f80, 0x7fff, 0x7f81, 0x7fff, 0x7f80, FILL, 0x3f80},
    {2, 0x7c00, 0x7fff, 0x7c01, 0x7fff, 0x7c00, FILL, 0x3c00},
    {1, 0x7f, 0x7f, 0x7f, 0x7f, ~0ull, NARROW_FILL >> 8, 0x38},
    {1, 0x7c, 0x7f, 0x7d, 0x7f, 0x7c, NARROW_FILL >> 8, 0x3c},
    {4, 0x7ff00000, 0xffffffff, 0x7ff10000, 0x7ffeffff, ~0ull, FILLED >> 32, 0},
    {8, 0x7ffull << 52, ~0ull, 0x7ff57ff0ull << 32, 0x7ff57fffull << 32, ~0ull, FILLED, 0}};

struct Tally {
  unsigned count[ODDITIES], last[ODDITIES]; /* the first one's distance from the end, so that 0 is a fresh value */
  unsigned finished_blocks, unused;
};

static __device__ Tally tallies[ACCUMULATORS];
static __device__ unsigned rows_written;

static __device__ Word mask_of(const Bits &bits) { return ~0ull >> (64 - 8 * bits.width); }

static __device__ Oddity oddity_of(Word value, const Bits &bits) {
  Word magnitude = value & bits.magnitude;
  if (value == bits.unwritten) return UNWRITTEN;
  if (bits.lowest_nan <= magnitude && magnitude <= bits.highest_nan) return NOT_A_NUMBER;
  return magnitude == bits.infinity && bits.one ? INFINITE : ODDITIES;
}

static __device__ void count_word(Word word, Word address, const Extent &extent, const Bits &bits, Tally &own) {
#pragma unroll 1
  for (unsigned at = 0; at < 8; at += bits.width) {
    Word offset = address + at - extent.start;
    Oddity oddity = offset < extent.size ? oddity_of(word >> 8 * at & mask_of(bits), bits) : ODDITIES;
#pragma unroll
    for (int n = 0; n < ODDITIES; n++)
      if (oddity == n) own.count[n]++, own.last[n] = max(own.last[n], extent.size - (unsigned)offset);
  }
}

/* Reads whole groups of 16 bytes, which lie in the pages of the extent. An element that passes the screen leaves a
   field of zeros, and subtracting one from each field shows whether any is. */
static __device__ void count_share(const Extent &extent, unsigned blocks, Tally &own) {
  const Bits bits = FORMATS[extent.format];
  Word ones = ~0ull / mask_of(bits), screen = bits.screen * ones, signs = ones << (8 * bits.width - 1);
  Word at = (extent.start & ~15ull) + 16 * (blockIdx.x * SCAN_THREADS + threadIdx.x), end = extent.start + extent.size;
  for (Word step = 16ull * SCAN_THREADS * blocks; at < end; at += 4 * step) {
    ulonglong2 groups[4];
#pragma unroll
    for (int n = 0; n < 4; n++) groups[n] = at + n * step < end ? __ldcg((ulonglong2 *)(at + n * step)) : ulonglong2{};
#pragma unroll
    for (int n = 0; n < 4; n++) {
      if ((~groups[n].x & screen) - ones & signs) count_word(groups[n].x, at + n * step, extent, bits, own);
      if ((~groups[n].y & screen) - ones & signs) count_word(groups[n].y, at + n * step + 8, extent, bits, own);
    }
  }
}

static __device__ void add_to(Tally &total, const Tally &part) {
#pragma unroll
  for (int n = 0; n < ODDITIES; n++)
    if (part.count[n]) atomicAdd(&total.count[n], part.count[n]), atomicMax(&total.last[n], part.last[n]);
}

static __device__ void write_cell(Cell *cell, unsigned stamp, unsigned count, Word first) {
  __stwt((uint4 *)cell, make_uint4(stamp, count, first, first >> 32));
}

static __device__ Tally take(Tally &total) {
  Tally found;
#pragma unroll
  for (int n = 0; n < ODDITIES; n++) found.count[n] = __ldcg(&total.count[n]), found.last[n] = __ldcg(&total.last[n]);
  return total = {}, found;
}

static __device__ void report(const Tally &found, const Extent &extent, Row *log) {
  unsigned number = atomicAdd(&rows_written, 1);
  Row *row = log + number % LOG_ROWS;
#pragma unroll
  for (int n = 0; n < ODDITIES; n++)
    write_cell(&row->found[n], number + 1, found.count[n], extent.start + extent.size - found.last[n]);
  write_cell(&row->tag, number + 1, 0, extent.tag);
}

/* Each row of the grid scans one extent, and the last of its blocks to finish appends the result to the log. */
extern "C" __global__ void __launch_bounds__(SCAN_THREADS) cudafault_scan(const __grid_constant__ Batch batch) {
  __shared__ Tally in_block;
  const Extent extent = batch.extents[blockIdx.y];
  unsigned blocks = min(gridDim.x, extent.size / BYTES_PER_BLOCK + 1);
  if (blockIdx.x >= blocks) return;
  Tally own = {}, &total = tallies[(batch.accumulator + blockIdx.y) % ACCUMULATORS];
  Log *log = (Log *)batch.log;
  if (!threadIdx.x) in_block = own;
  if (!__syncthreads_or(!threadIdx.x && extent.watch && __ldcv(&log->is_freed[extent.watch])))
    count_share(extent, blocks, own);
  add_to(in_block, own);
  __syncthreads();
  if (threadIdx.x) return;
  if (blocks == 1) return report(in_block, extent, log->rows);
  bool is_odd = in_block.count[NOT_A_NUMBER] | in_block.count[INFINITE] | in_block.count[UNWRITTEN];
  if (is_odd) add_to(total, in_block), __threadfence();
  unsigned before = atomicAdd(&total.finished_blocks, 1 + (is_odd << 16)); /* the odd ones count in the high half */
  if ((before & 0xffff) != blocks - 1) return;
  if (is_odd || before >> 16) __threadfence(), in_block = take(total);
  total.finished_blocks = 0, report(in_block, extent, log->rows);
}

/* Gives an ordinary value to each element that has this oddity. A replay runs it, to learn which of them matter. */
extern "C" __global__ void cudafault_heal(Word start, Word size, unsigned format, unsigned oddity) {
  const Bits bits = FORMATS[format];
  Word step = (Word)gridDim.x * blockDim.x * bits.width;
  for (Word at = (Word)(blockIdx.x * blockDim.x + threadIdx.x) * bits.width; at < size; at += step) {
    unsigned char *element = (unsigned char *)(start + at);
    Word value = 0;
    for (unsigned n = 0; n < bits.width; n++) value |= (Word)element[n] << 8 * n;
    for (unsigned n = 0; n < bits.width && oddity_of(value, bits) == oddity; n++) element[n] = bits.one >> 8 * n;
  }
}
