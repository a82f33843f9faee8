/* What the library asks of the CPU, of Linux and of the environment. It follows cliffless.runtime's cpu.py,
 * systems/linux.py and environment.py, whose tables it gets in tables.h. */
#include <ctype.h>
#include <sched.h>
#include <unistd.h>
#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int has_flag(const struct flag *flag) {
#ifdef __aarch64__
    return getauxval(flag->bit < 64 ? AT_HWCAP : AT_HWCAP2) >> flag->bit % 64 & 1;
#else
    unsigned words[4], saved = 0, high;
    if (__get_cpuid(1, words, words + 1, words + 2, words + 3) && words[2] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    if ((saved & flag->state) != flag->state) return 0;
    if (!__get_cpuid_count(flag->leaf, flag->subleaf, words, words + 1, words + 2, words + 3)) return 0;
    return words[flag->word] >> flag->bit & 1;
#endif
}

/* Leaves `number` alone if the variable is unset or blank. Returns -1 if it is not a whole number. */
static int read_whole_number(const char *variable, int64_t *number) {
    char *text = getenv(variable);
    if (!text) return 0;
    while (isspace((unsigned char)*text)) text++;
    if (isdigit((unsigned char)*text)) *number = strtoll(text, &text, 10);
    while (isspace((unsigned char)*text)) text++;
    return *text ? -1 : 0;
}

/* Reads up to `most` numbers from the start of one of the kernel's small files, and returns how many. */
static int read_numbers(const char *folder, const char *name, int64_t *numbers, int most) {
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0) return 0;
    FILE *file = fopen(path, "re");
    free(path);
    if (!file) return 0;
    int count = 0;
    while (count < most && fscanf(file, "%" SCNd64, numbers + count) == 1) count++;
    fclose(file);
    return count;
}

/* The limit that one cgroup sets: a number, or a quota over its period. No limit is "max" or -1. */
static int64_t limit_in(const char *folder, const char *const *files) {
    int64_t numbers[2] = {-1, 1};
    for (int count = 0; *files; files++) count += read_numbers(folder, *files, numbers + count, 2 - count);
    return numbers[0] >= 0 && numbers[1] > 0 ? numbers[0] / numbers[1] : INT64_MAX;
}

static int lists(char *names, const char *wanted) {
    for (char *name; (name = strsep(&names, ","));)
        if (!strcmp(name, wanted)) return 1;
    return 0;
}

/* The least limit of this process's cgroup and those above it. */
static int64_t cgroup_limit(const struct controller *controller) {
    int64_t limit = INT64_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return limit;
    char *line = NULL, *folder;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) { /* NUMBER:CONTROLLERS:PATH */
        char *path = line;
        line[strcspn(line, "\n")] = 0;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path || asprintf(&folder, "/sys/fs/cgroup/%s%s", controllers, path) < 0) continue;
        char *root_end = folder + strlen(folder) - strlen(path);
        const char *const *files = *controllers ? controller->version_1 : controller->version_2;
        if (!*controllers || lists(controllers, controller->name)) {
            for (char *end = folder + strlen(folder); end >= root_end; end = strrchr(folder, '/')) {
                *end = 0;
                limit = least(limit, limit_in(folder, files));
            }
        }
        free(folder);
    }
    free(line);
    fclose(file);
    return limit;
}

enum { SETS = 8, MOST_CPUS = SETS * CPU_SETSIZE, SET_BYTES = SETS * sizeof(cpu_set_t) }; /* as many as Linux allows */

/* The first number in one of a CPU's files. */
static int64_t cpu_number(int cpu, const char *name, int64_t otherwise) {
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d", cpu);
    read_numbers(folder, name, &otherwise, 1);
    return otherwise;
}

static int64_t count_cores(const cpu_set_t *cpus) {
    cpu_set_t cores[SETS];
    CPU_ZERO_S(SET_BYTES, cores);
    for (int cpu = 0; cpu < MOST_CPUS; cpu++) {
        if (!CPU_ISSET_S(cpu, SET_BYTES, cpus)) continue;
        int64_t first_sibling = cpu_number(cpu, "topology/thread_siblings_list", cpu); /* it stands for their core */
        CPU_SET_S(first_sibling, SET_BYTES, cores);
    }
    return CPU_COUNT_S(SET_BYTES, cores);
}

/* The least of physical cores, CPU affinity and cgroup quota. */
static int64_t usable_cores(void) {
    cpu_set_t cpus[SETS];
    if (sched_getaffinity(0, SET_BYTES, cpus)) return 1;
    int64_t count = least(count_cores(cpus), cgroup_limit(&cpu_controller));
    return count > 1 ? count : 1;
}

#ifdef __aarch64__
static void drop_slow_cpus(cpu_set_t *cpus) {
    int64_t fastest = 0;
    for (int cpu = 0; cpu < MOST_CPUS; cpu++) {
        int64_t speed = CPU_ISSET_S(cpu, SET_BYTES, cpus) ? cpu_number(cpu, "cpu_capacity", 0) : 0;
        if (speed > fastest) fastest = speed;
    }
    for (int cpu = 0; fastest && cpu < MOST_CPUS; cpu++) {
        if (!CPU_ISSET_S(cpu, SET_BYTES, cpus)) continue;
        if (100 * cpu_number(cpu, "cpu_capacity", fastest) <= SLOW_PERCENT * fastest) CPU_CLR_S(cpu, SET_BYTES, cpus);
    }
}
#else
static void drop_slow_cpus(cpu_set_t *cpus) {
    FILE *file = fopen("/sys/devices/cpu_atom/cpus", "re"); /* Intel's E-cores, as in 0,2,4-7 */
    if (!file) return;
    for (int first, last; fscanf(file, "%d", &first) == 1; fgetc(file)) {
        if (fscanf(file, "-%d", &last) != 1) last = first;
        for (int cpu = first; cpu <= last; cpu++) CPU_CLR_S(cpu, SET_BYTES, cpus);
    }
    fclose(file);
}
#endif

/* How many physical cores of the affinity are fast ones. It sets no limit if all are alike. */
static int64_t fast_cores(void) {
    cpu_set_t cpus[SETS];
    if (sched_getaffinity(0, SET_BYTES, cpus)) return INT64_MAX;
    int all = CPU_COUNT_S(SET_BYTES, cpus);
    drop_slow_cpus(cpus);
    int fast = CPU_COUNT_S(SET_BYTES, cpus);
    return 0 < fast && fast < all ? count_cores(cpus) : INT64_MAX;
}

/* The lesser of the machine's memory and the cgroup's limit, in bytes. */
static int64_t usable_memory(void) {
    return least(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limit(&memory_controller));
}

/* These two take the page faults that a first call would. */
static void read_pages(const volatile char *start, size_t bytes) {
    for (size_t at = 0, page = sysconf(_SC_PAGESIZE); at < bytes; at += page) (void)start[at];
}

static void write_pages(volatile char *start, size_t bytes) {
    for (size_t at = 0, page = sysconf(_SC_PAGESIZE); at < bytes; at += page) start[at] = 0;
}
