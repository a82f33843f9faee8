/* A neural network compiled by cliffless for $target. Link with this header's library.
 *
 * Its tensors, in order, with ? for a size that may change from call to call:
$ports
 */
#ifndef CLIFFLESS_${NAME}_H
#define CLIFFLESS_${NAME}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_INPUTS $inputs
#define ${NAME}_OUTPUTS $outputs
#define ${NAME}_MOST_AXES $rank

/* Dense and row-major. The caller owns `data`, which holds `bytes` bytes. An output must overlap no other tensor. */
typedef struct {
    void *data;
    size_t bytes;
    int rank;
    int64_t shape[${NAME}_MOST_AXES];
} ${name}_tensor;

/* The working memory for one call at a time. Sessions share the weights and the worker threads. */
typedef struct ${name}_session ${name}_session;

/* `threads` is the most that a call uses. It is capped by the cores that the process may use, or by CLIFFLESS_THREADS
 * if that is set, and 0 takes them all. A call may use CLIFFLESS_MEMORY_LIMIT bytes with its outputs: by default the
 * machine's memory or the cgroup's limit. Returns NULL for an error, such as a CPU that lacks the library's
 * instructions; ${name}_error(NULL) says which. */
${name}_session *${name}_create(int threads);

/* Sets the `rank`, `shape` and `bytes` that each output will have for these inputs, and leaves its `data` alone.
 * The inputs' `data` may be NULL, unless an output's shape depends on it. Returns 0, or -1 for an error. */
int ${name}_output_shapes(${name}_session *session, const ${name}_tensor *inputs, ${name}_tensor *outputs);

/* Fills each output's `data`, whose `bytes` may be more than is needed, and sets its `rank` and `shape`.
 * Returns 0, or -1 for an error, after which the session is still usable. */
int ${name}_run(${name}_session *session, const ${name}_tensor *inputs, ${name}_tensor *outputs);

/* Why the session's last call failed. The text lasts until its next call. */
const char *${name}_error(const ${name}_session *session);

/* Frees the session. NULL is allowed. */
void ${name}_destroy(${name}_session *session);

#ifdef __cplusplus
}
#endif
#endif
