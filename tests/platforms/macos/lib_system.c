/* A stand-in on Linux for the functions that only macOS has. It aborts on arguments that macOS would refuse. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <linux/futex.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { UL_COMPARE_AND_WAIT = 1, CLOCK_UPTIME_RAW = 8, PAGE = 16384 };

int __ulock_wait(uint32_t operation, void *address, uint64_t value, uint32_t timeout) {
    assert(operation == UL_COMPARE_AND_WAIT && (uintptr_t)address % 4 == 0 && timeout == 0);
    return syscall(SYS_futex, address, FUTEX_WAIT_PRIVATE, value, NULL);
}

int __ulock_wake(uint32_t operation, void *address, uint64_t value) {
    assert(operation == UL_COMPARE_AND_WAIT && value == 0);
    return syscall(SYS_futex, address, FUTEX_WAKE_PRIVATE, 1);
}

uint64_t clock_gettime_nsec_np(int clock) {
    assert(clock == CLOCK_UPTIME_RAW);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

void sys_icache_invalidate(void *start, size_t bytes) {
    assert((uintptr_t)start % PAGE == 0 && bytes > 0);
    __builtin___clear_cache(start, (char *)start + bytes);
}

size_t malloc_zone_pressure_relief(void *zone, size_t goal) {
    assert(!zone && !goal);
    return 0;
}

/* An M2 with 16 GiB. */
int sysctlbyname(const char *name, void *old, size_t *old_bytes, void *new, size_t new_bytes) {
    static const int32_t two = 2, four = 4, eight = 8;
    static const int64_t memory = INT64_C(16) << 30;
    static const struct { const char *name; const void *value; size_t bytes; } values[] = {
        {"hw.physicalcpu", &eight, 4},
        {"hw.memsize", &memory, 8},
        {"hw.nperflevels", &two, 4},
        {"hw.perflevel0.name", "Performance", sizeof "Performance"},
        {"hw.perflevel0.physicalcpu", &four, 4},
        {"hw.perflevel1.name", "Efficiency", sizeof "Efficiency"},
        {"hw.perflevel1.physicalcpu", &four, 4},
    };
    assert(!new && !new_bytes);
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        if (strcmp(name, values[i].name)) continue;
        assert(*old_bytes >= values[i].bytes);
        memcpy(old, values[i].value, *old_bytes = values[i].bytes);
        return 0;
    }
    return errno = ENOENT, -1;
}
