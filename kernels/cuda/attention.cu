// Attention on tensor cores with a running softmax, so that scores never leave the registers.
//
// A block takes some queries of one key head, one split of the keys and one slice of the values'
// channels. Query heads that share a key head are stacked as further queries. The launching code
// defines WARPS, KEY_WIDTH and VALUE_WIDTH, and RAGGED if heads differ from those widths: they are
// then padded with zeros, and wider values are sliced.

#define THREADS (32 * WARPS)
#define WARP_QUERIES (16 * QUERY_TILES)
#define MOST_CONTEXTS 32
#define MINUS_INFINITY __int_as_float(0xff800000)

// With several splits, each leaves its unnormalised sums here for `merge_splits`.
struct Partial {
    float* sums;     // [splits, rows, value_size]
    float* softmax;  // [splits, rows, 2]: the highest score and the total weight
    word splits, rows, value_size;
    bf16* output;  // [rows, value_size], with a row for each group, token and query head
};

struct Attend {
    Partial out;
    Rows queries;
    word tokens, key_heads, value_heads, sharing, keys, keys_per_split, key_size;
    // Groups are dealt in runs to contexts, each of [groups, heads, keys, size].
    word groups_per_context;
    const bf16* key_contexts[MOST_CONTEXTS];
    const bf16* value_contexts[MOST_CONTEXTS];
};

// Eight more numbers in each row put eight consecutive rows in different banks.
template <int WIDTH>
struct alignas(16) Tile {
    bf16 at[KEY_TILE][WIDTH + 8];
};

// Fills a tile from `keys` rows of `channels` numbers that lie `size` apart, and the rest with zeros.
template <int WIDTH>
DEVICE void fill(Tile<WIDTH>& tile, const bf16* from, int keys, int channels, int size) {
    if (size == WIDTH) {
        constexpr int PER_KEY = WIDTH / 8, KEYS_AT_ONCE = THREADS / PER_KEY;
        static_assert(KEY_TILE % KEYS_AT_ONCE == 0 || KEYS_AT_ONCE > KEY_TILE, "the threads must cover a tile evenly");
        const int own_key = threadIdx.x / PER_KEY, c = threadIdx.x % PER_KEY * 8;
        if (KEYS_AT_ONCE > KEY_TILE && own_key >= KEY_TILE) return;
        UNROLL for (int first = 0; first < KEY_TILE; first += KEYS_AT_ONCE) {
            const int key = first + own_key;
            start_copy(&tile.at[key][c], from + (key < keys ? key * WIDTH + c : 0), key < keys);
        }
    } else {
        _Pragma("unroll 2") for (unsigned i = threadIdx.x; i < KEY_TILE * WIDTH; i += THREADS) {
            const int key = i / WIDTH, c = i % WIDTH;
            tile.at[key][c] = key < keys && c < channels ? from[key * size + c] : 0;
        }
    }
}

// Takes the next digit, in base `count`, off a block's number.
DEVICE int take(unsigned& number, unsigned count) {
    const int digit = number % count;
    number /= count;
    return digit;
}

KERNEL(attend, Attend, THREADS) {
    __shared__ Tile<KEY_WIDTH> key_tiles[2];
    __shared__ Tile<VALUE_WIDTH> value_tiles[2];

    const int key_size = RAGGED ? a.key_size : KEY_WIDTH, value_size = RAGGED ? a.out.value_size : VALUE_WIDTH;
    const int sharing = a.sharing, queries = a.tokens * sharing;
    // Queries vary fastest, so that blocks which run together find their keys in L2.
    unsigned number = blockIdx.x;
    const int query_block = take(number, (queries + WARPS * WARP_QUERIES - 1) / (WARPS * WARP_QUERIES));
    const int first_channel = take(number, (value_size + VALUE_WIDTH - 1) / VALUE_WIDTH) * VALUE_WIDTH;
    const int split = take(number, a.out.splits), key_head = take(number, a.key_heads);
    const word group = number, group_in_context = take(number, a.groups_per_context);
    const int value_head = key_head / ((int)a.key_heads / (int)a.value_heads);
    const word first_key = split * a.keys_per_split;
    const bf16* keys = a.key_contexts[number] + ((group_in_context * a.key_heads + key_head) * a.keys + first_key) * key_size;
    const bf16* values = a.value_contexts[number] + first_channel +
                         ((group_in_context * a.value_heads + value_head) * a.keys + first_key) * value_size;
    const int key_count = a.keys - first_key < a.keys_per_split ? a.keys - first_key : a.keys_per_split;

    const auto fetch = [&](int start, int stage) {
        fill(key_tiles[stage], keys + (word)start * key_size, key_count - start, key_size, key_size);
        fill(value_tiles[stage], values + (word)start * value_size, key_count - start, value_size - first_channel, value_size);
    };
    fetch(0, 0);

    // Of each 8 x 8 piece of a matrix, a lane holds row `lane / 4` and the columns `pair` and `pair + 1`.
    // So it serves two queries of every tile, 8 apart: `half` says which.
    const int lane = threadIdx.x % 32, pair = lane % 4 * 2;
    const int first_query = (query_block * WARPS + threadIdx.x / 32) * WARP_QUERIES;

    unsigned q[QUERY_TILES][KEY_WIDTH / 16][4];
    const float scale = 1.44269504f * rsqrtf(key_size);  // scores are in base 2
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        UNROLL for (int half = 0; half < 2; half++) {
            const int query = first_query + 16 * tile + 8 * half + lane / 4;
            const word row = (group * a.tokens + query / sharing) * a.queries.stride +
                             (key_head * sharing + query % sharing) * key_size;
            const auto read = [&](int c) { return query < queries && c < key_size ? scale * a.queries.numbers[row + c] : 0.0f; };
            UNROLL for (int piece = 0; piece < KEY_WIDTH / 8; piece++) {
                q[tile][piece / 2][piece % 2 * 2 + half] = pack(read(8 * piece + pair), read(8 * piece + pair + 1));
            }
        }
    }

    // `total` covers this lane's keys only, until the end.
    float sums[QUERY_TILES][VALUE_WIDTH / 8][4] = {}, total[QUERY_TILES][2] = {}, highest[QUERY_TILES][2];
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) highest[tile][0] = highest[tile][1] = MINUS_INFINITY;

    for (int start = 0, stage = 0; start < key_count; start += KEY_TILE, stage ^= 1) {
        // Past the barrier this stage is complete, and no warp still reads the other.
        finish_copies();
        __syncthreads();
        if (start + KEY_TILE < key_count) fetch(start + KEY_TILE, stage ^ 1);
        if (first_query >= queries) continue;

        float scores[QUERY_TILES][KEY_TILE / 8][4] = {};
        UNROLL for (int c = 0; c < KEY_WIDTH / 16; c++) {
            UNROLL for (int k = 0; k < KEY_TILE / 16; k++) {
                unsigned b[4];
                load_matrices(b, &key_tiles[stage].at[16 * k + lane / 16 * 8 + lane % 8][16 * c + lane / 8 % 2 * 8]);
                UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
                    multiply_add(scores[tile][2 * k], q[tile][c], b[0], b[1]);
                    multiply_add(scores[tile][2 * k + 1], q[tile][c], b[2], b[3]);
                }
            }
        }
        if (start + KEY_TILE > key_count) {
            UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
                UNROLL for (int piece = 0; piece < KEY_TILE / 8; piece++) {
                    UNROLL for (int i = 0; i < 4; i++) {
                        if (start + 8 * piece + pair + i % 2 >= key_count) scores[tile][piece][i] = MINUS_INFINITY;
                    }
                }
            }
        }

        // The scores' layout is that of a left operand, so the weights stay where they are.
        unsigned weights[QUERY_TILES][KEY_TILE / 16][4];
        UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
            UNROLL for (int half = 0; half < 2; half++) {
                float high = highest[tile][half];
                UNROLL for (int piece = 0; piece < KEY_TILE / 8; piece++) {
                    high = fmaxf(high, fmaxf(scores[tile][piece][2 * half], scores[tile][piece][2 * half + 1]));
                }
                high = fmaxf(high, from_lane_xor(high, 1));
                high = fmaxf(high, from_lane_xor(high, 2));
                const float fade = power_of_two(highest[tile][half] - high);
                highest[tile][half] = high;
                UNROLL for (int piece = 0; piece < VALUE_WIDTH / 8; piece++) {
                    sums[tile][piece][2 * half] *= fade;
                    sums[tile][piece][2 * half + 1] *= fade;
                }
                float added = 0.0f;
                UNROLL for (int piece = 0; piece < KEY_TILE / 8; piece++) {
                    const float first = power_of_two(scores[tile][piece][2 * half] - high);
                    const float second = power_of_two(scores[tile][piece][2 * half + 1] - high);
                    added += first + second;
                    weights[tile][piece / 2][piece % 2 * 2 + half] = pack(first, second);
                }
                total[tile][half] = total[tile][half] * fade + added;
            }
        }

        UNROLL for (int k = 0; k < KEY_TILE / 16; k++) {
            UNROLL for (int c = 0; c < VALUE_WIDTH / 16; c++) {
                unsigned b[4];
                load_matrices_transposed(b, &value_tiles[stage].at[16 * k + lane % 16][16 * c + lane / 16 * 8]);
                UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
                    multiply_add(sums[tile][2 * c], weights[tile][k], b[0], b[1]);
                    multiply_add(sums[tile][2 * c + 1], weights[tile][k], b[2], b[3]);
                }
            }
        }
    }

    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        UNROLL for (int half = 0; half < 2; half++) {
            float weight = total[tile][half];
            weight += from_lane_xor(weight, 1);
            weight += from_lane_xor(weight, 2);
            const int query = first_query + 16 * tile + 8 * half + lane / 4;
            if (query >= queries) continue;
            const word row = ((group * a.tokens + query / sharing) * a.key_heads + key_head) * sharing + query % sharing;
            const word partial_row = split * a.out.rows + row;
            if (a.out.splits > 1 && first_channel + pair == 0) {
                a.out.softmax[2 * partial_row] = highest[tile][half];
                a.out.softmax[2 * partial_row + 1] = weight;
            }
            const float share = 1.0f / weight;
            UNROLL for (int piece = 0; piece < VALUE_WIDTH / 8; piece++) {
                const int c = first_channel + 8 * piece + pair;
                const float first = sums[tile][piece][2 * half], second = sums[tile][piece][2 * half + 1];
                if (c >= value_size) continue;
                if (a.out.splits > 1) {
                    a.out.sums[partial_row * value_size + c] = first;
                    if (c + 1 < value_size) a.out.sums[partial_row * value_size + c + 1] = second;
                } else if (value_size % 2 == 0) {
                    *(unsigned*)&a.out.output[row * value_size + c] = pack(first * share, second * share);
                } else {
                    a.out.output[row * value_size + c] = to_bf16(first * share);
                    if (c + 1 < value_size) a.out.output[row * value_size + c + 1] = to_bf16(second * share);
                }
            }
        }
    }
}

// A thread for each number of the output.
KERNEL(merge_splits, Partial, THREADS) {
    const word at = (word)blockIdx.x * THREADS + threadIdx.x, row = at / a.value_size;
    if (row >= a.rows) return;
    float high = MINUS_INFINITY, sum = 0.0f, weight = 0.0f;
    _Pragma("unroll 8") for (int split = 0; split < (int)a.splits; split++) {
        high = fmaxf(high, a.softmax[2 * (split * a.rows + row)]);
    }
    _Pragma("unroll 8") for (int split = 0; split < (int)a.splits; split++) {
        const float* softmax = a.softmax + 2 * (split * a.rows + row);
        const float fade = power_of_two(softmax[0] - high);
        sum += fade * a.sums[split * a.rows * a.value_size + at];
        weight += fade * softmax[1];
    }
    a.output[at] = to_bf16(sum / weight);
}
