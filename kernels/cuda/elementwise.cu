// The operations around the matrix products. Each warp takes one row.

#define THREADS (32 * ROW_WARPS)
// Partly unrolled, so that several loads are in flight.
#define FOR_CHANNELS(c, width) _Pragma("unroll 4") for (int c = threadIdx.x % 32; c < (int)(width); c += 32)

// Dense rows of f32 or bf16.
struct Output {
    void* numbers;
    word is_bf16, rows, width;
};

DEVICE word own_row() { return (word)blockIdx.x * ROW_WARPS + threadIdx.x / 32; }

// No kernel reads what it writes, which lets loads move ahead of stores.
DEVICE float load(Rows x, word row, int channel) { return __ldg(x.numbers + row * x.stride + channel); }

DEVICE void store(Output out, word row, int channel, float y) {
    const word at = row * out.width + channel;
    if (out.is_bf16) {
        ((bf16*)out.numbers)[at] = to_bf16(y);
    } else {
        ((float*)out.numbers)[at] = y;
    }
}

struct Normalize {
    Output out;
    Rows x;
    const float* gain;  // may be null
    word run;           // channels that are normalised together
};

KERNEL(normalize, Normalize, THREADS) {
    const word row = own_row();
    if (row >= a.out.rows) return;
    for (int start = 0; start < a.out.width; start += a.run) {
        float squares = 0.0f;
        FOR_CHANNELS(c, a.run) {
            const float x = load(a.x, row, start + c);
            squares += x * x;
        }
        UNROLL for (int bits = 16; bits > 0; bits /= 2) squares += from_lane_xor(squares, bits);
        const float scale = rsqrtf(squares / (int)a.run + 0x1p-23f);
        FOR_CHANNELS(c, a.run) {
            store(a.out, row, start + c, load(a.x, row, start + c) * scale * (a.gain ? __ldg(a.gain + c) : 1.0f));
        }
    }
}

struct Finish {
    Output out;
    Rows x;
    const float* bias;  // may be null
    word gelu;
    Rows residual;  // may be null
};

KERNEL(finish, Finish, THREADS) {
    const word row = own_row();
    if (row >= a.out.rows) return;
    FOR_CHANNELS(c, a.out.width) {
        float y = load(a.x, row, c) + (a.bias ? __ldg(a.bias + c) : 0.0f);
        if (a.gelu) y *= 0.5f + 0.5f * erff(y * 0.70710678f);
        store(a.out, row, c, y + (a.residual.numbers ? load(a.residual, row, c) : 0.0f));
    }
}

struct Rotate {
    Output out;
    Rows x, cos, sin;
    word positions, half;
};

KERNEL(rotate_heads, Rotate, THREADS) {
    const word row = own_row();
    if (row >= a.out.rows) return;
    const int position = (int)row % (int)a.positions, half = a.half;
    FOR_CHANNELS(pair, a.out.width / 2) {
        const int angle = pair % half, c = 2 * pair - angle;
        const float first = load(a.x, row, c), second = load(a.x, row, c + half);
        const float cosine = load(a.cos, position, angle), sine = load(a.sin, position, angle);
        store(a.out, row, c, first * cosine - second * sine);
        store(a.out, row, c + half, second * cosine + first * sine);
    }
}

struct Gate {
    Output out;
    Rows x, gate;
    const float* scale;
};

KERNEL(gate_queries, Gate, THREADS) {
    const word row = own_row();
    if (row >= a.out.rows) return;
    FOR_CHANNELS(c, a.out.width) {
        store(a.out, row, c, load(a.x, row, c) * __ldg(a.scale + c) * (1.0f + tanhf(load(a.gate, row, c))));
    }
}

// From [groups, tokens, heads * size] to [groups, heads, tokens, size].
struct SplitHeads {
    Output out;
    Rows x;
    word tokens, size;
};

KERNEL(split_heads, SplitHeads, THREADS) {
    const word row = own_row();
    if (row >= a.out.rows) return;
    const int token = (int)row % (int)a.tokens, size = a.size;
    bf16* first_head = (bf16*)a.out.numbers + (row - token) * a.out.width + (word)token * size;
    FOR_CHANNELS(c, a.out.width) first_head[c / size * a.tokens * size + c % size] = to_bf16(load(a.x, row, c));
}
