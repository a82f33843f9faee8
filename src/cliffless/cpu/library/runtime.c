/* The caller's side of a compiled program: the pool's threads, memory, and the answers to events.
 * It mirrors cliffless.runtime, where program.py and abi.py describe the protocol. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

#include "interface.h"

struct list { int count; const int64_t *items; };
struct flag { const char *name; unsigned leaf, subleaf, word, bit; };
struct port { const char *name; int item_bytes, first_register; struct list sizes; /* -1 where free */ };
struct array { int output, pointer; struct list shape; };
struct event {
    enum { FAILURE, MEMORY, NEW_OUTPUTS } kind;
    const char *message;
    struct list values;
    int pointer, capacity, needed;
    int first, end; /* a range of `arrays` */
};

#include "tables.h"

#pragma GCC visibility push(hidden)
extern const char cliffless_image[], cliffless_instructions[], cliffless_registers[], cliffless_weights[];
int64_t cliffless_run(int64_t *registers);
void *cliffless_worker(void *record);
#pragma GCC visibility pop

#define HUGE_PAGE ((size_t)2 << 20)
#define SMALL_UNIT ((size_t)64 << 10) /* a multiple of every page size */

typedef API(session) session;
typedef API(tensor) tensor;

struct block { void *address; size_t bytes; struct block *next; };

struct API(session) {
    int64_t registers[REGISTER_BYTES / 8];
    const void *inputs[INPUTS + 1]; /* generated code takes the address of each data pointer */
    void *outputs[OUTPUTS + 1];
    struct block *blocks;
    char error[512];
};

static _Thread_local char creation_error[128];

__attribute__((format(printf, 2, 3))) static int fail(session *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    return -1;
}

/* The CPU */

static int has_flag(const struct flag *flag) {
#ifdef __aarch64__
    return getauxval(flag->leaf ? AT_HWCAP2 : AT_HWCAP) >> flag->bit & 1;
#else
    unsigned words[4], saved = 0, high;
    if (!strncmp(flag->name, "avx", 3)) { /* the system must also save the wide registers */
        unsigned needed = strncmp(flag->name, "avx512", 6) ? 0x06 : 0xE6;
        if (__get_cpuid(1, words, words + 1, words + 2, words + 3) && words[2] >> 27 & 1)
            __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
        if ((saved & needed) != needed) return 0;
    }
    if (!__get_cpuid_count(flag->leaf, flag->subleaf, words, words + 1, words + 2, words + 3)) return 0;
    return words[flag->word] >> flag->bit & 1;
#endif
}

static int usable_cpus(void) {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) ? 1 : CPU_COUNT(&cpus);
}

/* The pool */

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t *pool;
static int wanted_workers, pool_complete;
static const size_t pool_bytes = 8 * (ABI_POOL_HEADER_WORDS + (size_t)ABI_MOST_THREADS * ABI_RECORD_WORDS);

static void lock_pool(void) { pthread_mutex_lock(&pool_lock); }
static void unlock_pool(void) { pthread_mutex_unlock(&pool_lock); }

static void forget_workers(void) {
    memset(pool, 0, 8 * (ABI_POOL_HEADER_WORDS + pool[ABI_POOL_WORKERS] * ABI_RECORD_WORDS));
    pool_complete = 0;
    unlock_pool();
}

/* Starts enough workers for one more user of `threads` threads. Returns -1 if there is no memory for a pool. */
static int start_workers(int threads) {
    lock_pool();
    if (!pool) {
        void *memory = mmap(NULL, pool_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED) return unlock_pool(), -1;
        pool = memory;
        pthread_atfork(lock_pool, unlock_pool, forget_workers);
    }
    pool[ABI_POOL_RECORD_WORDS] = ABI_RECORD_WORDS;
    for (int more = threads - 1, spare = usable_cpus() - 1; more > 0; more--)
        wanted_workers += wanted_workers < spare || wanted_workers < threads - 1;
    sigset_t every, before; /* signals belong to the program's own threads */
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    for (int64_t worker = pool[ABI_POOL_WORKERS]; worker < wanted_workers; worker++) {
        int64_t *record = pool + ABI_POOL_HEADER_WORDS + worker * ABI_RECORD_WORDS;
        pthread_t thread;
        record[ABI_RECORD_POOL] = (intptr_t)pool;
        if (pthread_create(&thread, NULL, cliffless_worker, record)) break; /* callers then do the work */
        pthread_detach(thread);
        __atomic_store_n(pool + ABI_POOL_WORKERS, worker + 1, __ATOMIC_RELEASE);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    __atomic_store_n(&pool_complete, 1, __ATOMIC_RELEASE);
    return unlock_pool(), 0;
}

/* Events */

static int report_failure(session *self, const struct event *event) {
    size_t used = 0;
    int value = 0;
    for (const char *text = event->message; *text && used + 24 < sizeof self->error; text++) {
        if (!strncmp(text, "{}", 2) && value < event->values.count) {
            used += sprintf(self->error + used, "%" PRId64, self->registers[event->values.items[value++]]);
            text++;
        } else {
            self->error[used++] = *text;
        }
    }
    self->error[used] = 0;
    return -1;
}

static int grow_block(session *self, const struct event *event) {
    size_t needed = self->registers[event->needed], unit = needed > HUGE_PAGE / 2 ? HUGE_PAGE : SMALL_UNIT;
    size_t bytes = (needed ? needed + unit - 1 : unit) / unit * unit;
    struct block *block = self->blocks;
    while (block && block->address != (void *)self->registers[event->pointer]) block = block->next;
    if (!block) {
        if (!(block = calloc(1, sizeof *block))) return fail(self, "out of memory");
        block->next = self->blocks;
        self->blocks = block;
    }
    void *address = block->address ? mremap(block->address, block->bytes, bytes, MREMAP_MAYMOVE)
                                   : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return fail(self, "these inputs need %zu bytes of memory, which were refused", needed);
    if (unit == HUGE_PAGE) madvise(address, bytes, MADV_HUGEPAGE);
    self->registers[event->pointer] = (intptr_t)(block->address = address);
    self->registers[event->capacity] = block->bytes = bytes;
    return 0;
}

/* Returns -1 if a size is negative or the product overflows. */
static int64_t byte_count(const tensor *tensor, int item_bytes) {
    int64_t bytes = item_bytes;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0 || __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes)) return -1;
    return bytes;
}

/* Returns whether every input has its data, or -1. */
static int bind_inputs(session *self, const tensor *inputs, int need_data) {
    int complete = 1;
    for (int index = 0; index < INPUTS; index++) {
        const struct port *port = input_ports + index;
        const tensor *input = inputs + index;
        if (input->rank != port->sizes.count)
            return fail(self, "input '%s' must have %d axes, got %d", port->name, port->sizes.count, input->rank);
        for (int axis = 0; axis < input->rank; axis++) {
            int64_t fixed = port->sizes.items[axis], size = input->shape[axis];
            if (fixed >= 0 && size != fixed)
                return fail(self, "input '%s' must have %" PRId64 " along axis %d, got %" PRId64, port->name, fixed, axis, size);
            if (size > INT64_C(1) << 48) return fail(self, "input '%s' is too long along axis %d", port->name, axis);
            self->registers[port->first_register + 1 + axis] = size;
        }
        int64_t bytes = byte_count(input, port->item_bytes);
        if (bytes < 0) return fail(self, "input '%s' has a negative size, or too many elements", port->name);
        size_t given = input->data ? input->bytes : 0;
        if (given < (size_t)bytes && need_data)
            return fail(self, "input '%s' needs %" PRId64 " bytes for its shape, got %zu", port->name, bytes, given);
        complete &= given >= (size_t)bytes;
        self->inputs[index] = input->data;
        self->registers[port->first_register] = (intptr_t)(self->inputs + index);
    }
    return complete;
}

static int bind_output(session *self, const struct array *array, tensor *outputs, int query) {
    const struct port *port = output_ports + array->output;
    tensor *output = outputs + array->output;
    output->rank = array->shape.count;
    for (int axis = 0; axis < output->rank; axis++) output->shape[axis] = self->registers[array->shape.items[axis]];
    int64_t bytes = byte_count(output, port->item_bytes);
    size_t given = output->data ? output->bytes : 0;
    if (bytes < 0) return fail(self, "output '%s' has too many elements", port->name);
    if (query) output->bytes = bytes;
    else if (given < (size_t)bytes)
        return fail(self, "output '%s' needs %" PRId64 " bytes, got %zu", port->name, bytes, given);
    else self->outputs[array->output] = output->data;
    self->registers[array->pointer] = (intptr_t)(self->outputs + array->output);
    return 0;
}

/* A query ends once every shape is known. If steps must run before that, they write to stand-in outputs. */
static int call(session *self, const tensor *inputs, tensor *outputs, int query) {
    if ((INPUTS && !inputs) || (OUTPUTS && !outputs)) return fail(self, "the inputs or the outputs are NULL");
    int complete = bind_inputs(self, inputs, !query), known = 0;
    if (complete < 0) return -1;
    if (!__atomic_load_n(&pool_complete, __ATOMIC_ACQUIRE)) start_workers(1);
    self->registers[ABI_POSITION] = 0;
    for (int64_t status; (status = cliffless_run(self->registers)) != ABI_DONE;) {
        if (status == ABI_PAUSED) continue;
        if (status == ABI_OVERFLOW) return fail(self, "these inputs lead to a size that does not fit in 64 bits");
        const struct event *event = events + status;
        if (event->kind == FAILURE) return report_failure(self, event);
        if (event->kind == MEMORY && grow_block(self, event)) return -1;
        if (event->kind != NEW_OUTPUTS) continue;
        for (int index = event->first; index < event->end; index++)
            if (bind_output(self, arrays + index, outputs, query)) return -1;
        if (!query) continue;
        if ((known += event->end - event->first) == OUTPUTS) return 0;
        if (!complete) return fail(self, "this model's output shapes depend on its inputs' data, so give that too");
        for (int index = event->first; index < event->end; index++) {
            int output = arrays[index].output;
            if (!(self->outputs[output] = malloc(outputs[output].bytes + 1))) return fail(self, "out of memory");
        }
    }
    return 0;
}

/* The interface */

session *API(create)(int threads) {
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (has_flag(flag)) continue;
        snprintf(creation_error, sizeof creation_error, "the model was compiled for %s, and this CPU lacks %s", TARGET, flag->name);
        return NULL;
    }
    threads = threads > 0 ? threads : usable_cpus();
    threads = threads < ABI_MOST_THREADS ? threads : ABI_MOST_THREADS;
    session *self = calloc(1, sizeof *self);
    if (!self || start_workers(threads)) {
        free(self);
        strcpy(creation_error, "out of memory");
        return NULL;
    }
    memcpy(self->registers, cliffless_registers, REGISTER_BYTES);
    self->registers[ABI_REGISTERS] = (intptr_t)self->registers;
    self->registers[ABI_CODE] = (intptr_t)cliffless_image;
    self->registers[ABI_INSTRUCTIONS] = (intptr_t)cliffless_instructions;
    self->registers[ABI_WEIGHTS] = (intptr_t)cliffless_weights;
    self->registers[ABI_THREADS] = threads;
    self->registers[ABI_POOL] = (intptr_t)pool;
    return self;
}

int API(output_shapes)(session *self, const tensor *inputs, tensor *outputs) {
    if (!self) return -1;
    memset(self->outputs, 0, sizeof self->outputs);
    int result = call(self, inputs, outputs, 1);
    for (int index = 0; index < OUTPUTS; index++) free(self->outputs[index]);
    return result;
}

int API(run)(session *self, const tensor *inputs, tensor *outputs) {
    return self ? call(self, inputs, outputs, 0) : -1;
}

const char *API(error)(const session *self) { return self ? self->error : creation_error; }

void API(destroy)(session *self) {
    for (struct block *block = self ? self->blocks : NULL, *next; block; block = next) {
        next = block->next;
        if (block->address) munmap(block->address, block->bytes);
        free(block);
    }
    free(self);
}
