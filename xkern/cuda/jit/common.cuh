// What every kernel starts with. No header is included, so nothing but NVRTC needs to be installed.

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

// A kernel with __launch_bounds__ also names its least number of blocks, or ptxas may spill to fit more.

#define INLINE __device__ __forceinline__

// N values that move as one access, or as several of 16 bytes. N is a power of two.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T lanes[N];
    INLINE T& operator[](int i) { return lanes[i]; }
    INLINE const T& operator[](int i) const { return lanes[i]; }
};

// N values that a formula takes or gives. N is any number.
template <class T, int N>
struct List {
    T items[N];
    INLINE T& operator[](int i) { return items[i]; }
    INLINE const T& operator[](int i) const { return items[i]; }
};

#ifdef __CUDACC__  // a host compiler is given its own versions of these

// Going through a word type keeps the compiler from splitting an access into its lanes.
template <int BYTES> struct WordOf { using Type = uint4; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<4> { using Type = uint32; };
template <> struct WordOf<2> { using Type = uint16; };
template <> struct WordOf<1> { using Type = uint8; };

// `from` is aligned as the pack is.
template <int N, class T>
INLINE Pack<T, N> load(const T* from) {
    using Word = typename WordOf<sizeof(T) * N>::Type;
    Word words[sizeof(T) * N / sizeof(Word)];
#pragma unroll
    for (int i = 0; i < int(sizeof(words) / sizeof(Word)); ++i) words[i] = reinterpret_cast<const Word*>(from)[i];
    Pack<T, N> pack;
    memcpy(&pack, words, sizeof(pack));
    return pack;
}

template <class T, int N>
INLINE void store(T* to, Pack<T, N> pack) {
    using Word = typename WordOf<sizeof(T) * N>::Type;
    Word words[sizeof(T) * N / sizeof(Word)];
    memcpy(words, &pack, sizeof(pack));
#pragma unroll
    for (int i = 0; i < int(sizeof(words) / sizeof(Word)); ++i) reinterpret_cast<Word*>(to)[i] = words[i];
}

// The shared memory whose size the launch gave, aligned to 16 bytes.
template <class T>
INLINE T* dynamic_shared() {
    extern __shared__ uint4 dynamic_words[];
    return reinterpret_cast<T*>(dynamic_words);
}

// Returns once `counter` has reached `count`. What was written and fenced before each increment is then visible.
INLINE void wait_for(const uint32* counter, uint32 count) {
    while (*static_cast<const volatile uint32*>(counter) < count) __nanosleep(100);
    __threadfence();
}

INLINE float32 widen_half(uint16 bits) {
    float32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE uint16 round_to_half(float32 x) {
    uint16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

#endif

// Division by a number that is fixed for the launch, as a multiplication. Python passes just the number.
template <class Int>
struct DividerOf {
    Int divisor, multiplier, shift;

    // For n >= 0.
    INLINE Int quotient(Int n) const {
        if constexpr (sizeof(Int) == 4) return Int((__umulhi(uint32(n), uint32(multiplier)) + uint32(n)) >> shift);
        else return Int((__umul64hi(uint64(n), uint64(multiplier)) + uint64(n)) >> shift);
    }

    // Removes the lowest digit from n, and returns it.
    INLINE Int take(Int& n) const {
        const Int rest = quotient(n), digit = n - rest * divisor;
        n = rest;
        return digit;
    }
};
