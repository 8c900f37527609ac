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
    float* softmax;  // [splits, rows, 2]: the level of the scores and the total weight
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

// Eight consecutive rows must lie in different banks. Narrow ones are padded; in wide ones the runs of
// eight numbers change places, in the way that Hopper's products expect.
template <int WIDTH>
struct alignas(WIDTH == 64 ? 1024 : 16) Tile {
    bf16 numbers[KEY_TILE][WIDTH == 64 ? 64 : WIDTH + 8];

    IN_DEVICE bf16& at(unsigned key, unsigned c) { return numbers[key][WIDTH == 64 ? c ^ key % 8 * 8 : c]; }
};

// Fills a tile from `keys` rows of `channels` numbers that lie `size` apart, and the rest with zeros.
template <int WIDTH>
DEVICE void fill(Tile<WIDTH>& tile, const bf16* from, int keys, int channels, int size) {
    if (size == WIDTH) {
        constexpr int PER_KEY = WIDTH / 8, KEYS_AT_ONCE = THREADS / PER_KEY;
        static_assert(KEY_TILE % KEYS_AT_ONCE == 0 || KEYS_AT_ONCE > KEY_TILE, "the threads must cover a tile evenly");
        const int own_key = threadIdx.x / PER_KEY, c = threadIdx.x % PER_KEY * 8;
        if (KEYS_AT_ONCE > KEY_TILE && own_key >= KEY_TILE) return;
        const bf16* own = from + threadIdx.x * 8;
        if (keys >= KEY_TILE) {
            UNROLL for (int first = 0; first < KEY_TILE; first += KEYS_AT_ONCE) {
                start_copy(&tile.at(first + own_key, c), own + first * WIDTH, true);
            }
        } else {
            _Pragma("unroll 1") for (int key = own_key; key < KEY_TILE; key += KEYS_AT_ONCE) {
                start_copy(&tile.at(key, c), from + (key < keys ? key * WIDTH + c : 0), key < keys);
            }
        }
    } else {
        _Pragma("unroll 2") for (unsigned i = threadIdx.x; i < KEY_TILE * WIDTH; i += THREADS) {
            const int key = i / WIDTH, c = i % WIDTH;
            tile.at(key, c) = key < keys && c < channels ? from[key * size + c] : 0;
        }
    }
}

typedef unsigned Queries[KEY_WIDTH / 16][4];
typedef float Scores[KEY_TILE / 8][4];
typedef unsigned Weights[KEY_TILE / 16][4];
typedef float Sums[VALUE_WIDTH / 8][4];

// The two products, in steps that let Hopper work on one tile of queries during the softmax of another.
#if defined(WARP_GROUPS) && KEY_WIDTH == 64 && VALUE_WIDTH == 64 && KEY_TILE == 64 && WARPS % 4 == 0
constexpr bool WARPS_MAY_IDLE = false;

DEVICE void finish_fetch() {
    finish_copies();
    publish_shared();
}

DEVICE void start_scores(Scores (&scores)[QUERY_TILES], const Queries (&q)[QUERY_TILES], Tile<64>& keys) {
    begin_products();
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        UNROLL for (int c = 0; c < 4; c++) start_product<true>(scores[tile], q[tile][c], &keys, 32 * c, c > 0);
        commit_products();
    }
}

// Since these scores, each other tile has had one commit: of its sums, or of its scores.
DEVICE void finish_scores(Scores& scores) { await_products<QUERY_TILES - 1>(scores); }

DEVICE void start_sums(Sums& sums, const Weights& weights, Tile<64>& values) {
    begin_products();
    UNROLL for (int k = 0; k < 4; k++) start_product<false>(sums, weights[k], &values, 16 * 128 * k, true);
    commit_products();
}

DEVICE void finish_sums(Sums (&sums)[QUERY_TILES], const Weights (&)[QUERY_TILES], Tile<64>&) {
    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) await_products<0>(sums[tile]);
}
#else
constexpr bool WARPS_MAY_IDLE = true;

DEVICE void finish_fetch() { finish_copies(); }

DEVICE void start_scores(Scores (&scores)[QUERY_TILES], const Queries (&q)[QUERY_TILES], Tile<KEY_WIDTH>& keys) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < QUERY_TILES * KEY_TILE / 2; i++) scores[i / 4 / (KEY_TILE / 8)][i / 4 % (KEY_TILE / 8)][i % 4] = 0.0f;
    UNROLL for (int c = 0; c < KEY_WIDTH / 16; c++) {
        UNROLL for (int k = 0; k < KEY_TILE / 16; k++) {
            unsigned b[4];
            load_matrices(b, &keys.at(16 * k + lane / 16 * 8 + lane % 8, 16 * c + lane / 8 % 2 * 8));
            UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
                multiply_add(scores[tile][2 * k], q[tile][c], b[0], b[1]);
                multiply_add(scores[tile][2 * k + 1], q[tile][c], b[2], b[3]);
            }
        }
    }
}

DEVICE void finish_scores(Scores&) {}

// All tiles go together, to share the loads of the values.
DEVICE void start_sums(Sums&, const Weights&, Tile<VALUE_WIDTH>&) {}

DEVICE void finish_sums(Sums (&sums)[QUERY_TILES], const Weights (&weights)[QUERY_TILES], Tile<VALUE_WIDTH>& values) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int k = 0; k < KEY_TILE / 16; k++) {
        UNROLL for (int c = 0; c < VALUE_WIDTH / 16; c++) {
            unsigned b[4];
            load_matrices_transposed(b, &values.at(16 * k + lane % 16, 16 * c + lane / 16 * 8));
            UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
                multiply_add(sums[tile][2 * c], weights[tile][k], b[0], b[1]);
                multiply_add(sums[tile][2 * c + 1], weights[tile][k], b[2], b[3]);
            }
        }
    }
}
#endif

// The running softmax of a lane's two queries. Weights are relative to `level`, the highest score at some
// earlier time. It is raised only once they grow large, which spares most tiles the search for a maximum.
struct Softmax {
    static constexpr float LARGE = 0x1p20f;
    // `total` covers this lane's keys only.
    float level[2] = {MINUS_INFINITY, MINUS_INFINITY}, total[2] = {};

    IN_DEVICE void weigh(const Scores& scores, Weights& weights, Sums& sums) {
        float added[2];
        exponentiate(scores, weights, added);
        if (in_any_lane(!(added[0] + added[1] < LARGE))) {
            raise(scores, sums);
            exponentiate(scores, weights, added);
        }
        total[0] += added[0], total[1] += added[1];
    }

    // The scores' layout is that of a left operand, so the weights stay where they are.
    IN_DEVICE void exponentiate(const Scores& scores, Weights& weights, float (&added)[2]) {
        UNROLL for (int i = 0; i < KEY_TILE / 4; i++) {
            const int piece = i / 2, half = i % 2;
            const float first = power_of_two(scores[piece][2 * half] - level[half]);
            const float second = power_of_two(scores[piece][2 * half + 1] - level[half]);
            added[half] = piece == 0 ? first + second : added[half] + (first + second);
            weights[i / 4][i % 4] = pack(first, second);
        }
    }

    IN_DEVICE void raise(const Scores& scores, Sums& sums) {
        UNROLL for (int half = 0; half < 2; half++) {
            float high = level[half];
            UNROLL for (int i = 0; i < KEY_TILE / 4; i++) high = fmaxf(high, scores[i / 2][2 * half + i % 2]);
            high = fmaxf(high, from_lane_xor(high, 1));
            high = fmaxf(high, from_lane_xor(high, 2));
            const float fade = power_of_two(level[half] - high);
            level[half] = high, total[half] *= fade;
            UNROLL for (int i = 0; i < VALUE_WIDTH / 4; i++) sums[i / 2][2 * half + i % 2] *= fade;
        }
    }
};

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

    Queries q[QUERY_TILES];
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

    Sums sums[QUERY_TILES] = {};
    Scores scores[QUERY_TILES] = {};
    Softmax softmax[QUERY_TILES];
    for (int start = 0, stage = 0; start < key_count; start += KEY_TILE, stage ^= 1) {
        // Past the barrier this stage is complete, and no warp still reads the other.
        finish_fetch();
        __syncthreads();
        if (start + KEY_TILE < key_count) fetch(start + KEY_TILE, stage ^ 1);
        if (WARPS_MAY_IDLE && first_query >= queries) continue;

        Weights weights[QUERY_TILES];
        start_scores(scores, q, key_tiles[stage]);
        UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
            finish_scores(scores[tile]);
            if (start + KEY_TILE > key_count) {
                UNROLL for (int i = 0; i < KEY_TILE / 2; i++) {
                    if (start + i / 4 * 8 + pair + i % 2 >= key_count) scores[tile][i / 4][i % 4] = MINUS_INFINITY;
                }
            }
            softmax[tile].weigh(scores[tile], weights[tile], sums[tile]);
            start_sums(sums[tile], weights[tile], value_tiles[stage]);
        }
        finish_sums(sums, weights, value_tiles[stage]);
    }

    UNROLL for (int tile = 0; tile < QUERY_TILES; tile++) {
        UNROLL for (int half = 0; half < 2; half++) {
            float weight = softmax[tile].total[half];
            weight += from_lane_xor(weight, 1);
            weight += from_lane_xor(weight, 2);
            const int query = first_query + 16 * tile + 8 * half + lane / 4;
            if (query >= queries) continue;
            const word row = ((group * a.tokens + query / sharing) * a.key_heads + key_head) * sharing + query % sharing;
            const word partial_row = split * a.out.rows + row;
            if (a.out.splits > 1 && first_channel + pair == 0) {
                a.out.softmax[2 * partial_row] = softmax[tile].level[half];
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
