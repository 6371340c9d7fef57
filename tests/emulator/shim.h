// CUDA's built-ins for a host compiler. It precedes each kernel's source, and runtime.cpp has the other side.
// No standard header is included, which keeps a compilation to a fraction of a second.

#define __global__
#define __device__
#define __noinline__ [[gnu::noinline]]
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static  // a kernel has no other variable, so the runtime takes its .bss for shared memory
#define __align__(n) alignas(n)
#define UNCHECKED inline __attribute__((no_sanitize_thread))

struct uint3 { unsigned x, y, z; };
// Declared const so that reading them is not reported as an access.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

enum Access { READ, WRITE, ATOMIC };

extern "C" {
void emulator_access(const void* address, unsigned long size, Access access);
void emulator_move(void* to, const void* from, unsigned long size, Access access);
void* emulator_dynamic_shared();
int emulator_barrier(int predicate);
// Waits for the lanes of `mask`, and returns what each lane of the warp offered.
const unsigned long long* emulator_exchange(unsigned mask, unsigned long long offer, bool orders_memory);
unsigned long long emulator_shuffle(unsigned mask, unsigned long long offer, int lane);
int emulator_lane();
void wait_for(const unsigned* counter, unsigned count);
float widen_half(unsigned short bits);
unsigned short round_to_half(float x);
float fmaf(float, float, float), sqrtf(float), floorf(float), ceilf(float), truncf(float), rintf(float), fabsf(float);
double fma(double, double, double), sqrt(double), floor(double), ceil(double), trunc(double), rint(double), fabs(double);
void* memcpy(void*, const void*, unsigned long);
}

UNCHECKED float fma(float a, float b, float c) { return fmaf(a, b, c); }
UNCHECKED float sqrt(float x) { return sqrtf(x); }
UNCHECKED float floor(float x) { return floorf(x); }
UNCHECKED float fabs(float x) { return fabsf(x); }
template <class A, class B> UNCHECKED auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> UNCHECKED auto max(A a, B b) { return a < b ? b : a; }
template <class T> UNCHECKED T abs(T x) { return x < 0 ? -x : x; }

template <class To, class From> UNCHECKED To same_bits(From from) {
    union { unsigned long long zero; From from; To to; } both{0};
    both.from = from;
    return both.to;
}
UNCHECKED unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
UNCHECKED int __float_as_int(float x) { return same_bits<int>(x); }
UNCHECKED float __uint_as_float(unsigned x) { return same_bits<float>(x); }
UNCHECKED float __int_as_float(int x) { return same_bits<float>(x); }
UNCHECKED long long __double_as_longlong(double x) { return same_bits<long long>(x); }
UNCHECKED double __longlong_as_double(long long x) { return same_bits<double>(x); }
UNCHECKED unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
UNCHECKED unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
UNCHECKED int __popc(unsigned x) { return x ? (x & 1) + __popc(x >> 1) : 0; }
UNCHECKED int __ffs(int x) { return __builtin_ffs(x); }
UNCHECKED int __clz(int x) { return x ? __builtin_clz(x) : 32; }
UNCHECKED int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
UNCHECKED unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned picked = 0;
    for (int i = 0; i < 4; ++i) picked |= unsigned(((unsigned long long)high << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
    return picked;
}
UNCHECKED unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return ((unsigned long long)high << 32 | low) >> (by & 31);
}

template <class T, int N> struct Pack;
template <int N, class T> __forceinline__ Pack<T, N> load(const T* from) {
    Pack<T, N> pack;
    emulator_move(&pack, from, sizeof(pack), READ);
    return pack;
}
template <class T, int N> __forceinline__ void store(T* to, Pack<T, N> pack) { emulator_move(to, &pack, sizeof(pack), WRITE); }
template <class T> __forceinline__ T __ldg(const T* from) { return *from; }
template <class T> T* dynamic_shared() { return static_cast<T*>(emulator_dynamic_shared()); }

__forceinline__ void __syncthreads() { emulator_barrier(0); }
__forceinline__ int __syncthreads_count(int predicate) { return emulator_barrier(predicate != 0); }
__forceinline__ int __syncthreads_or(int predicate) { return emulator_barrier(predicate != 0) != 0; }
__forceinline__ int __syncthreads_and(int predicate) { return emulator_barrier(predicate == 0) == 0; }
UNCHECKED void __threadfence() {}
inline void __syncwarp(unsigned mask = ~0u) { emulator_exchange(mask, 0, true); }

template <class T> UNCHECKED T __shfl_sync(unsigned mask, T x, int lane, int width = 32) {
    const int source = (emulator_lane() & -width) + (lane & (width - 1));
    return same_bits<T>(emulator_shuffle(mask, same_bits<unsigned long long>(x), source));
}
template <class T> UNCHECKED T __shfl_up_sync(unsigned mask, T x, unsigned by, int width = 32) {
    const int own = emulator_lane() % width;
    return __shfl_sync(mask, x, own >= int(by) ? own - by : own, width);
}
template <class T> UNCHECKED T __shfl_down_sync(unsigned mask, T x, unsigned by, int width = 32) {
    const int own = emulator_lane() % width;
    return __shfl_sync(mask, x, own + int(by) < width ? own + by : own, width);
}
template <class T> UNCHECKED T __shfl_xor_sync(unsigned mask, T x, int flip) {
    return __shfl_sync(mask, x, emulator_lane() ^ flip);
}
UNCHECKED unsigned lanes_offering(unsigned mask, unsigned long long offer, unsigned long long wanted) {
    const unsigned long long* offers = emulator_exchange(mask, offer, false);
    unsigned lanes = 0;
    for (int lane = 0; lane < 32; ++lane) lanes |= unsigned(offers[lane] == wanted) << lane;
    return lanes & mask;
}
UNCHECKED unsigned __ballot_sync(unsigned mask, int predicate) { return lanes_offering(mask, predicate != 0, 1); }
UNCHECKED int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
UNCHECKED int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
template <class T> UNCHECKED unsigned __match_any_sync(unsigned mask, T x) {
    return lanes_offering(mask, same_bits<unsigned long long>(x), same_bits<unsigned long long>(x));
}

// Only integers: the result of a float atomic depends on the order of the threads.
#define INTEGER_ATOMIC(name, result)                         \
    template <class T> UNCHECKED T name(T* at, decltype(+*at) x) { \
        static_assert(T(0.5) == 0, "no float atomics");      \
        emulator_access(at, sizeof(T), ATOMIC);              \
        const T old = *at;                                   \
        *at = result;                                        \
        return old;                                          \
    }
INTEGER_ATOMIC(atomicAdd, old + x)
INTEGER_ATOMIC(atomicSub, old - x)
INTEGER_ATOMIC(atomicMin, min(old, x))
INTEGER_ATOMIC(atomicMax, max(old, x))
INTEGER_ATOMIC(atomicOr, old | x)
INTEGER_ATOMIC(atomicExch, x)

// Calls a kernel with its arguments at the given addresses, and describes its parameters from its C++ type.
template <class T> constexpr char kind_of = __is_class(T) ? 's' : 'i';
template <class T> constexpr char kind_of<T*> = 'i';
template <> constexpr char kind_of<float> = 'f';
template <> constexpr char kind_of<double> = 'f';
template <int... I> struct Numbers {};
template <class... P, int... I> UNCHECKED void call_with(void (*kernel)(P...), void** arguments, Numbers<I...>) {
    kernel(*static_cast<P*>(arguments[I])...);
}
template <class... P> UNCHECKED void call_kernel(void (*kernel)(P...), void** arguments) {
    call_with(kernel, arguments, Numbers<__integer_pack(sizeof...(P))...>{});
}
template <class... P> UNCHECKED int describe_kernel(void (*)(P...), long* facts) {
    ((*facts++ = kind_of<P>, *facts++ = sizeof(P)), ...);
    return sizeof...(P);
}
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
#define EXPORT_KERNEL(name)                                                                                 \
    extern "C" __attribute__((no_sanitize_thread)) void run(void** arguments) { call_kernel(name, arguments); } \
    extern "C" __attribute__((no_sanitize_thread)) int describe(long* facts) {                              \
        facts[0] = long(__bss_start), facts[1] = long(_end);                                                \
        return describe_kernel(name, facts + 2);                                                            \
    }
