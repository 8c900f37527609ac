// A kernel takes one struct, which the launching code fills with 64-bit words in the same order.

typedef long long word;
typedef unsigned short bf16;

#define UNROLL _Pragma("unroll")

// Evenly spaced rows.
struct Rows {
    const float* numbers;
    word stride;
};

DEVICE bf16 to_bf16(float x) { return (bf16)pack(x, 0.0f); }
