// Runs a kernel's blocks one after another, with each thread as a fiber, and checks every access to memory.
//
// Kernels are compiled with -fsanitize=thread and -fsanitize=undefined but are not linked to those libraries: the calls
// that the compiler inserts arrive here instead.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "fibers.h"
#include "traffic.h"

struct uint3 { unsigned x, y, z; };
uint3 threadIdx, blockIdx, blockDim, gridDim;

enum Access { READ, WRITE, ATOMIC };

struct Region {  // one pointer argument
    uintptr_t start, end, writable;
    uint8_t* written;  // a flag for each byte, kept from launch to launch
};

struct Launch {
    void (*kernel)(void**);
    void** arguments;
    int64_t grid[3], block[3];
    uintptr_t image_start, static_start, static_end, dynamic_size;
    Region* regions;
    int64_t region_count, backwards, counting;
    Traffic traffic;
    char error[512];
};

namespace {

constexpr int MANY = 0xffff;  // stands for several threads or warps

// Who last wrote or read a byte, and between which barriers.
struct Touch {
    uint32_t block, barriers, warp_barriers;  // block 0 is nobody, and block ~0 is several
    uint16_t thread, warp;
};
struct History { Touch write, read; bool atomic; };

struct Thread {
    Fiber fiber;
    enum { RUNNABLE, AT_BARRIER, IN_EXCHANGE, DONE } state;
    uintptr_t barrier_site;
    unsigned mask;
    bool orders_memory;
    uint32_t warp_barriers;
    unsigned long long offer, received[32];
};

struct Span { uintptr_t start, end; History* history; };

Launch* launch;
Thread threads[1024];
Fiber scheduler;
int current, thread_count, votes, barrier_result;
uint32_t block_number, barriers, awaited;
std::vector<Span> spans;  // all memory that the kernel may write
alignas(16) char dynamic_memory[48 << 10];
TrafficCounter counter;

template <class... Values> void report(const char* format, Values... values) {
    int length = snprintf(launch->error, sizeof launch->error, "block (%u, %u, %u), thread (%u, %u, %u): ", blockIdx.x,
                          blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    snprintf(launch->error + length, sizeof launch->error - length, format, values...);
}

template <class... Values> [[noreturn]] void fail(const char* format, Values... values) {
    report(format, values...);
    switch_fiber(threads[current].fiber, scheduler);
    abort();
}

bool is_concurrent(const Touch& earlier, bool shared) {
    if (earlier.block != block_number) return earlier.block && !shared;
    if (earlier.barriers != barriers || earlier.thread == current) return false;
    return earlier.warp != current / 32 || earlier.warp_barriers == threads[current].warp_barriers;
}

void check_races(History* history, size_t size, Access access, bool shared) {
    const Touch now{block_number, barriers, threads[current].warp_barriers, uint16_t(current), uint16_t(current / 32)};
    const char* problem = shared ? "missing barrier: shared memory is" : "race: global memory is";
    for (History* byte = history; byte < history + size; ++byte) {
        if (is_concurrent(byte->write, shared) && !(access == ATOMIC && byte->atomic))
            fail("%s %s while thread %d writes it", problem, access == READ ? "read" : "written", byte->write.thread);
        const bool others_read = is_concurrent(byte->read, shared);
        if (access != READ) {
            if (others_read) fail("%s written while another thread reads it", problem);
            byte->write = now, byte->atomic = access == ATOMIC;
        } else if (!others_read) {
            byte->read = now;
        } else if (byte->read.block != block_number) {
            byte->read.block = ~0u;
        } else {
            byte->read.thread = MANY;
            if (byte->read.warp != now.warp) byte->read.warp = MANY;
        }
    }
}

void check(uintptr_t address, size_t size, size_t alignment, Access access, uintptr_t site) {
    if (address - uintptr_t(fiber_stacks) < sizeof fiber_stacks) return;
    const uintptr_t end = address + size, dynamic = uintptr_t(dynamic_memory);
    const bool shared = (address >= launch->static_start && end <= launch->static_end) ||
                        (address >= dynamic && end <= dynamic + launch->dynamic_size);
    const char* verb = access == READ ? "read" : "write";
    const Region* region = nullptr;
    if (!shared) {
        for (const Region* each = launch->regions; each < launch->regions + launch->region_count && !region; ++each)
            if (address >= each->start && end <= each->end && (access == READ || each->writable)) region = each;
        if (!region) {
            const bool constant = address >= launch->image_start && end <= launch->static_start;
            for (const uint3* builtin : {&threadIdx, &blockIdx, &blockDim, &gridDim})
                if (address - uintptr_t(builtin) < sizeof(uint3)) return;
            if (constant && access == READ) return;
            const Region* nearest = std::min_element(launch->regions, launch->regions + launch->region_count,
                [&](auto& a, auto& b) { return labs(address - (a.start + a.end) / 2) < labs(address - (b.start + b.end) / 2); });
            if (!launch->region_count) fail("out-of-bounds %s of %zu bytes", verb, size);
            fail("out-of-bounds %s of %zu bytes; nearest is offset %ld of array %ld, which has %ld bytes", verb, size,
                 long(address - nearest->start), long(nearest - launch->regions), long(nearest->end - nearest->start));
        }
    }
    if (address % alignment) fail("misaligned %s of %zu bytes", verb, size);
    if (region) {
        uint8_t* written = region->written + (address - region->start);
        if (access != WRITE && memchr(written, 0, size))
            fail("read of unwritten memory, at offset %ld of array %ld", long(address - region->start), long(region - launch->regions));
        memset(written, 1, size);
    }
    for (const Span& span : spans)
        if (address >= span.start && end <= span.end) check_races(span.history + (address - span.start), size, access, shared);
    if (launch->counting && access != ATOMIC) counter.record(current, site, address, size, shared, access == WRITE);
}

void run_thread() {
    for (;;) {  // a fiber serves the same thread of each block in turn
        launch->kernel(launch->arguments);
        threads[current].state = Thread::DONE;
        switch_fiber(threads[current].fiber, scheduler);
    }
}

// Releases each group of lanes that has gathered for a shuffle or a vote.
bool complete_exchanges() {
    bool released = false;
    for (int index = 0; index < thread_count; ++index) {
        if (threads[index].state != Thread::IN_EXCHANGE) continue;
        const int first = index & ~31;
        const unsigned mask = threads[index].mask;
        bool gathered = true;
        unsigned long long offers[32] = {};
        for (int lane = 0; lane < 32; ++lane) {
            if (!(mask >> lane & 1)) continue;
            const Thread& other = threads[first + lane];
            if (first + lane >= thread_count || other.state == Thread::DONE) {
                report("lane %d is in the mask of a warp operation, but has returned", lane);
                return false;
            }
            gathered &= other.state == Thread::IN_EXCHANGE && other.mask == mask;
            offers[lane] = other.offer;
        }
        for (int lane = 0; gathered && lane < 32; ++lane) {
            if (!(mask >> lane & 1)) continue;
            Thread& other = threads[first + lane];
            memcpy(other.received, offers, sizeof offers);
            other.state = Thread::RUNNABLE, other.warp_barriers += other.orders_memory, released = true;
        }
    }
    return released;
}

bool complete_barrier() {
    uintptr_t site = 0;
    for (Thread* each = threads; each < threads + thread_count; ++each) {
        if (each->state == Thread::DONE) continue;
        if (each->state != Thread::AT_BARRIER || (site && each->barrier_site != site)) {
            report("%s", "the threads of a block wait at different barriers");
            return false;
        }
        site = each->barrier_site, each->state = Thread::RUNNABLE, each->warp_barriers = 0;
    }
    ++barriers, barrier_result = votes, votes = 0;
    return site;
}

void run_block() {
    // All ones is NaN in every float type, so results that depend on stale shared memory show it.
    memset(reinterpret_cast<void*>(launch->static_start), 0xff, launch->static_end - launch->static_start);
    memset(dynamic_memory, 0xff, launch->dynamic_size);
    barriers = votes = 0;
    for (int i = 0; i < thread_count; ++i) threads[i].state = Thread::RUNNABLE, threads[i].warp_barriers = 0;
    do {
        for (int i = 0; i < thread_count && !*launch->error; ++i) {
            current = launch->backwards ? thread_count - 1 - i : i;
            if (threads[current].state != Thread::RUNNABLE) continue;
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y};
            switch_fiber(scheduler, threads[current].fiber);
        }
    } while (!*launch->error && (complete_exchanges() || (!*launch->error && complete_barrier())));
    counter.finish_block(launch->traffic);
}

}  // namespace

#define SITE uintptr_t(__builtin_return_address(0))

extern "C" {

void emulator_launch(Launch* given) {
    launch = given;
    gridDim = {unsigned(launch->grid[0]), unsigned(launch->grid[1]), unsigned(launch->grid[2])};
    blockDim = {unsigned(launch->block[0]), unsigned(launch->block[1]), unsigned(launch->block[2])};
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    for (int i = 0; i < thread_count; ++i) start_fiber(threads[i].fiber, i, run_thread);
    const uintptr_t dynamic = uintptr_t(dynamic_memory);
    spans = {{launch->static_start, launch->static_end}, {dynamic, dynamic + launch->dynamic_size}};
    for (const Region* each = launch->regions; each < launch->regions + launch->region_count; ++each)
        if (each->writable) spans.push_back({each->start, each->end});
    for (Span& span : spans) {
        span.history = static_cast<History*>(calloc(span.end - span.start + 1, sizeof(History)));
        if (!span.history) strcpy(launch->error, "the emulator has no memory for the history of each byte");
    }
    const int64_t blocks = launch->grid[0] * launch->grid[1] * launch->grid[2];
    block_number = awaited = 0;
    for (int64_t done = 0; done < blocks && !*launch->error; ++done) {
        const unsigned index = launch->backwards ? blocks - 1 - done : done;
        ++block_number;
        blockIdx = {index % gridDim.x, index / gridDim.x % gridDim.y, index / gridDim.x / gridDim.y};
        run_block();
    }
    for (Span& span : spans) free(span.history);
}

void emulator_access(const void* address, size_t size, Access access) { check(uintptr_t(address), size, size, access, SITE); }

void emulator_move(void* to, const void* from, size_t size, Access access) {
    const size_t piece = std::min<size_t>(size, 16);
    for (size_t done = 0; done < size; done += piece)
        check(uintptr_t(access == READ ? from : to) + done, piece, piece, access, SITE);
    memcpy(to, from, size);
}

// Blocks run in turn, so the first takes every share of a kernel that works in phases. What follows a wait therefore
// counts as another block's work, which is ordered after the earlier work only if it waited for a higher count.
void wait_for(const unsigned* finished, unsigned count) {
    if (*finished < count) fail("%s", "it waits for work that has not started");
    counter.finish_block(launch->traffic);
    ++block_number;
    if (count > awaited)
        for (Span& span : spans) memset(span.history, 0, (span.end - span.start) * sizeof(History));
    awaited = count;
}

void* emulator_dynamic_shared() { return dynamic_memory; }
int emulator_lane() { return current % 32; }

int emulator_barrier(int predicate) {
    Thread& self = threads[current];
    self.state = Thread::AT_BARRIER, self.barrier_site = SITE, votes += predicate;
    switch_fiber(self.fiber, scheduler);
    return barrier_result;
}

const unsigned long long* emulator_exchange(unsigned mask, unsigned long long offer, bool orders_memory) {
    Thread& self = threads[current];
    if (!(mask >> current % 32 & 1)) fail("%s", "a lane is not in the mask of its own warp operation");
    self.state = Thread::IN_EXCHANGE, self.mask = mask, self.offer = offer, self.orders_memory = orders_memory;
    switch_fiber(self.fiber, scheduler);
    return self.received;
}

unsigned long long emulator_shuffle(unsigned mask, unsigned long long offer, int lane) {
    const unsigned long long* offers = emulator_exchange(mask, offer, false);
    return mask >> lane & 1 ? offers[lane] : ~0ull;  // undefined on a GPU
}

// Written from the definition of the format, and not as the CPU back end does it.
float widen_half(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                      : ldexpf(exponent ? 1024 + fraction : fraction, std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

uint16_t round_to_half(float x) {
    if (std::isnan(x)) return 0x7fff;
    const int sign = std::signbit(x) << 15;
    if (fabsf(x) >= 65520) return sign | 0x7c00;
    const int exponent = std::max(x ? ilogbf(x) : -14, -14);
    return sign | (((exponent + 14) << 10) + int(rintf(ldexpf(fabsf(x), 10 - exponent))));
}

#define SIZED_HOOKS(size)                                                                             \
    void __tsan_read##size(void* at) { check(uintptr_t(at), size, size, READ, SITE); }                \
    void __tsan_write##size(void* at) { check(uintptr_t(at), size, size, WRITE, SITE); }
SIZED_HOOKS(1) SIZED_HOOKS(2) SIZED_HOOKS(4) SIZED_HOOKS(8) SIZED_HOOKS(16)
void __tsan_read_range(void* at, size_t size) { check(uintptr_t(at), size, 1, READ, SITE); }
void __tsan_write_range(void* at, size_t size) { check(uintptr_t(at), size, 1, WRITE, SITE); }
void __tsan_init() {}

struct Location { const char* file; unsigned line; };
#define UNDEFINED(name, problem) \
    void __ubsan_handle_##name(Location* at) { fail("%s:%u: %s", at->file, at->line, problem); }
UNDEFINED(add_overflow, "integer overflow")
UNDEFINED(sub_overflow, "integer overflow")
UNDEFINED(mul_overflow, "integer overflow")
UNDEFINED(negate_overflow, "integer overflow")
UNDEFINED(divrem_overflow, "integer division by zero, or overflow")
UNDEFINED(shift_out_of_bounds, "shift out of range")
UNDEFINED(out_of_bounds, "out-of-bounds index of an array")
UNDEFINED(float_cast_overflow, "a float does not fit its integer type")
}
