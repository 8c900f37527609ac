// Sizes to tune. The launching code reads them from this file too, so keep each a plain number.
// They are first guesses for an H100.

// Rows in one pass of the network, counting all members, and tokens in one operation on cells.
#define BLOCK_ROWS 8192
#define BLOCK_TOKENS 262144

// A warp attends for 16 queries times this.
#define QUERY_TILES 2
// Warps in an attention block, unless one is enough for all queries.
#define MOST_WARPS 4
// Keys in shared memory at a time; a multiple of 16.
#define KEY_TILE 64

// Long contexts are split until each multiprocessor has this many blocks, within the two limits.
#define BLOCKS_PER_PROCESSOR 4
#define MOST_SPLITS 256
#define FEWEST_KEYS_PER_SPLIT 256

// Warps in a block of the other kernels.
#define ROW_WARPS 8
