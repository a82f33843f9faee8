/* The caller's side of a compiled program: the pool's threads, memory, and the answers to events.
 * It mirrors cliffless.runtime, where program.py and abi.py describe the protocol. The numbers and names
 * that both need come from there, in tables.h, and tests/runtime/test_both_runtimes.py holds both to the same rules. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "interface.h"

struct list { int count; const int64_t *items; };
struct flag { const char *name; unsigned leaf, subleaf, word, bit, state; };
struct controller { const char *name, *version_1[3], *version_2[3]; /* files, up to a NULL */ };
struct port { const char *name; int item_bytes, first_register; struct list sizes /* -1 where free */, nominal; };
struct array { int output, pointer; struct list shape; };
struct event {
    enum { FAILURE, MEMORY, NEW_OUTPUTS } kind;
    const char *message;
    struct list values;
    int pointer, capacity, needed;
    int first, end; /* a range of `arrays` */
};

#include "tables.h"
#include "system.h"

#pragma GCC visibility push(hidden)
extern const char cliffless_image[], cliffless_instructions[], cliffless_registers[], cliffless_weights[];
int64_t cliffless_run(int64_t *registers);
void *cliffless_worker(void *record);
#pragma GCC visibility pop

typedef API(session) session;
typedef API(tensor) tensor;

struct block { void *address; size_t bytes, needed /* in this period of calls */; struct block *next; };

struct API(session) {
    int64_t registers[REGISTER_BYTES / 8];
    const void *inputs[INPUTS + 1]; /* generated code takes the address of each data pointer */
    void *outputs[OUTPUTS + 1];
    struct block *blocks;
    int64_t limit, block_bytes, output_bytes; /* the blocks and the present call's outputs count together */
    int64_t excess; /* by how much the present call went past the limit */
    int calls; /* in this period */
    char error[512];
};

static _Thread_local char creation_error[256];

__attribute__((format(printf, 2, 3))) static int fail(session *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    return -1;
}

__attribute__((format(printf, 1, 2))) static session *refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(creation_error, sizeof creation_error, format, arguments);
    va_end(arguments);
    return NULL;
}

/* The pool */

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t *pool;
static int pool_threads, default_threads, wanted_workers, pool_complete;
static const size_t pool_bytes = 8 * (ABI_POOL_HEADER_WORDS + (size_t)ABI_MOST_THREADS * ABI_RECORD_WORDS);

static void lock_pool(void) { pthread_mutex_lock(&pool_lock); }
static void unlock_pool(void) { pthread_mutex_unlock(&pool_lock); }

static void forget_workers(void) {
    memset(pool, 0, 8 * (ABI_POOL_HEADER_WORDS + pool[ABI_POOL_WORKERS] * ABI_RECORD_WORDS));
    pool_complete = 0;
    unlock_pool();
}

/* The first session sizes the pool: by `chosen`, or if that is 0 by the machine. Returns -1 if there is no memory. */
static int make_pool(int64_t chosen) {
    lock_pool();
    if (!pool) {
        void *memory = mmap(NULL, pool_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED) return unlock_pool(), -1;
        pool = memory;
        pool_threads = least(chosen ? chosen : usable_cores(), ABI_MOST_THREADS);
        default_threads = least(chosen ? chosen : fast_cores(), pool_threads);
        pthread_atfork(lock_pool, unlock_pool, forget_workers);
    }
    return unlock_pool(), 0;
}

/* Starts enough workers for one more user of `threads` threads. Callers work too, so each needs one less. */
static void start_workers(int threads) {
    lock_pool();
    pool[ABI_POOL_RECORD_WORDS] = ABI_RECORD_WORDS;
    wanted_workers = least(wanted_workers + threads - 1, pool_threads - 1);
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
    unlock_pool();
}

/* Memory */

static int check_room(session *self, int64_t more) {
    int64_t needed;
    if (__builtin_add_overflow(self->block_bytes + self->output_bytes, more, &needed)) needed = INT64_MAX;
    if (needed <= self->limit) return 0;
    self->excess = needed - self->limit;
    return fail(self, "these inputs need %" PRId64 " bytes of memory, past the limit of %" PRId64
                ": use smaller ones, or raise " LIMIT_VARIABLE, needed, self->limit);
}

static struct block *block_of(session *self, const struct event *event) {
    struct block *block = self->blocks;
    while (block && block->address != (void *)self->registers[event->pointer]) block = block->next;
    return block;
}

static int is_worth_keeping(const struct block *block) {
    return block->bytes <= 2 * block->needed || block->bytes <= KEPT_BYTES;
}

static int resize_block(session *self, struct block *block, size_t needed) {
    size_t unit = needed > HUGE_PAGE / 2 ? HUGE_PAGE : sysconf(_SC_PAGESIZE);
    size_t bytes = (needed ? needed + unit - 1 : unit) / unit * unit;
    void *address = block->address ? mremap(block->address, block->bytes, bytes, MREMAP_MAYMOVE)
                                   : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return -1;
    if (unit == HUGE_PAGE) madvise(address, bytes, MADV_HUGEPAGE);
    self->block_bytes += bytes - block->bytes;
    block->address = address;
    block->bytes = bytes;
    return 0;
}

static int grow_block(session *self, const struct event *event) {
    size_t needed = self->registers[event->needed];
    struct block *block = block_of(self, event);
    if (!block) {
        if (!(block = calloc(1, sizeof *block))) return fail(self, "out of memory");
        block->next = self->blocks;
        self->blocks = block;
    }
    if (!block->address || needed > block->bytes) {
        if (check_room(self, needed - block->bytes)) return -1;
        if (resize_block(self, block, needed))
            return fail(self, "these inputs need %zu bytes of memory, which were refused", needed);
    }
    block->needed = needed;
    self->registers[event->pointer] = (intptr_t)block->address;
    self->registers[event->capacity] = is_worth_keeping(block) ? block->bytes : needed;
    return 0;
}

/* Shrinks the blocks of which a period's calls needed less than half. The next period starts with no capacity, so
 * that the driver's requests tell what it needs. */
static void end_period(session *self) {
    for (const struct event *event = events; event < events + EVENTS; event++) {
        struct block *block = event->kind == MEMORY ? block_of(self, event) : NULL;
        if (!block) continue;
        if (!is_worth_keeping(block)) resize_block(self, block, block->needed); /* if refused, it stays as it is */
        self->registers[event->pointer] = (intptr_t)block->address;
        self->registers[event->capacity] = -1;
    }
    for (struct block *block = self->blocks; block; block = block->next) block->needed = 0;
    self->calls = 0;
}

static void free_blocks(session *self) {
    for (struct block *block; (block = self->blocks); free(block)) {
        self->blocks = block->next;
        if (block->address) munmap(block->address, block->bytes);
    }
    self->block_bytes = 0;
}

/* The registers of a session that has no blocks. */
static void reset_registers(session *self, int threads) {
    memcpy(self->registers, cliffless_registers, REGISTER_BYTES);
    self->registers[ABI_REGISTERS] = (intptr_t)self->registers;
    self->registers[ABI_CODE] = (intptr_t)cliffless_image;
    self->registers[ABI_INSTRUCTIONS] = (intptr_t)cliffless_instructions;
    self->registers[ABI_WEIGHTS] = (intptr_t)cliffless_weights;
    self->registers[ABI_THREADS] = threads;
    self->registers[ABI_POOL] = (intptr_t)pool;
}

/* Gives the first call its pages, with the arena of the nominal shapes. No step runs: NEW_OUTPUTS comes first. */
static void prepare(session *self) {
    read_pages(cliffless_image, IMAGE_BYTES);
    read_pages(cliffless_instructions, INSTRUCTION_BYTES);
    read_pages(cliffless_weights, USUAL_WEIGHT_BYTES);
    for (const struct port *port = input_ports; port->name; port++)
        memcpy(self->registers + port->first_register + 1, port->nominal.items, 8 * port->nominal.count);
    for (int64_t status; (status = cliffless_run(self->registers)) >= 0 && events[status].kind == MEMORY;) {
        int64_t needed = self->registers[events[status].needed];
        if (needed > least(MOST_PREPARED_BYTES, self->limit) || grow_block(self, events + status)) break;
    }
    for (struct block *block = self->blocks; block; block = block->next) write_pages(block->address, block->bytes);
    self->error[0] = 0;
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
        int stands_for_scalar = !port->sizes.count && input->rank == 1 && input->shape[0] == 1;
        if (input->rank != port->sizes.count && !stands_for_scalar)
            return fail(self, "input '%s' must have %d axes, got %d", port->name, port->sizes.count, input->rank);
        for (int axis = 0; axis < port->sizes.count; axis++) {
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
    if (check_room(self, bytes)) return -1;
    self->output_bytes += bytes;
    if (query) output->bytes = bytes;
    else if (given < (size_t)bytes)
        return fail(self, "output '%s' needs %" PRId64 " bytes, got %zu", port->name, bytes, given);
    else self->outputs[array->output] = output->data;
    self->registers[array->pointer] = (intptr_t)(self->outputs + array->output);
    return 0;
}

/* A query ends once every shape is known. If steps must run before that, they write to stand-in outputs. */
static int answer_events(session *self, const tensor *inputs, tensor *outputs, int query) {
    if ((INPUTS && !inputs) || (OUTPUTS && !outputs)) return fail(self, "the inputs or the outputs are NULL");
    int complete = bind_inputs(self, inputs, !query), known = 0;
    if (complete < 0) return -1;
    if (!__atomic_load_n(&pool_complete, __ATOMIC_ACQUIRE)) start_workers(1);
    self->registers[ABI_POSITION] = self->output_bytes = 0;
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

static int call(session *self, const tensor *inputs, tensor *outputs, int query) {
    for (;;) {
        int64_t kept_bytes = self->block_bytes;
        self->excess = 0;
        memset(self->outputs, 0, sizeof self->outputs);
        int result = answer_events(self, inputs, outputs, query);
        for (int index = 0; query && index < OUTPUTS; index++) free(self->outputs[index]);
        if (!self->excess || self->excess > kept_bytes) return result;
        /* Blocks that earlier calls sized took this one past the memory limit, so it starts again without them. */
        free_blocks(self);
        reset_registers(self, self->registers[ABI_THREADS]);
    }
}

/* The interface */

session *API(create)(int threads) {
    for (const struct flag *flag = flags; flag->name; flag++)
        if (!has_flag(flag)) return refuse("the model was compiled for %s, and this CPU lacks %s", TARGET, flag->name);
    int64_t chosen_threads = 0, limit = usable_memory();
    if (read_whole_number(THREADS_VARIABLE, &chosen_threads)) return refuse(THREADS_VARIABLE " must be a whole number");
    if (read_whole_number(LIMIT_VARIABLE, &limit)) return refuse(LIMIT_VARIABLE " must be a whole number");
    session *self = make_pool(chosen_threads) ? NULL : calloc(1, sizeof *self);
    if (!self) return refuse("out of memory");
    threads = threads > 0 ? least(threads, pool_threads) : default_threads;
    start_workers(threads);
    self->limit = limit;
    reset_registers(self, threads);
    prepare(self);
    return self;
}

int API(output_shapes)(session *self, const tensor *inputs, tensor *outputs) {
    return self ? call(self, inputs, outputs, 1) : -1;
}

int API(run)(session *self, const tensor *inputs, tensor *outputs) {
    if (!self) return -1;
    int result = call(self, inputs, outputs, 0);
    if (++self->calls == CALLS_IN_PERIOD) end_period(self);
    return result;
}

const char *API(error)(const session *self) { return self ? self->error : creation_error; }

void API(destroy)(session *self) {
    if (self) free_blocks(self);
    free(self);
}
