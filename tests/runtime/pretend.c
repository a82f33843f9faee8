/* Linked into a library with --wrap, this shows it the machine that `machines.pretend` describes. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

FILE *__real_fopen(const char *path, const char *mode);
int __real_sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *cpus);

FILE *__wrap_fopen(const char *path, const char *mode) {
    char moved[4096], *root = getenv("PRETEND_ROOT");
    snprintf(moved, sizeof moved, "%s%s", root ? root : "", path);
    return __real_fopen(moved, mode);
}

int __wrap_sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *cpus) {
    const char *digits = getenv("PRETEND_CPUS");
    if (!digits) return __real_sched_getaffinity(process, bytes, cpus);
    CPU_ZERO_S(bytes, cpus);
    for (; *digits; digits++) CPU_SET_S(*digits - '0', bytes, cpus);
    return 0;
}
