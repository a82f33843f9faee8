/* Uses the library of the tests' small network in the ways that the example does not. */
#include <assert.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libmodel.h"

static float pixels[3 * 200 * 200], features[32 * 200 * 200], scores[10], first[10];

static int run(model_session *session, int side, size_t room) {
    model_tensor input = {pixels, sizeof pixels, 4, {1, 3, side, side}};
    model_tensor outputs[] = {{.data = features, .bytes = room}, {.data = scores, .bytes = sizeof scores}};
    memset(scores, 0, sizeof scores);
    return model_run(session, &input, outputs);
}

static int repeats(model_session *session) {
    return !run(session, 40, sizeof features) && !memcmp(scores, first, sizeof first);
}

int main(void) {
    for (size_t i = 0; i < sizeof pixels / sizeof *pixels; i++) pixels[i] = i % 7;
    model_session *session = model_create(3), *other = model_create(1);
    model_tensor input = {NULL, 0, 4, {5, 3, 6, 8}}, outputs[MODEL_OUTPUTS] = {0};
    assert(!model_output_shapes(session, &input, outputs));
    assert(outputs[0].rank == 4 && outputs[0].shape[3] == 8 && outputs[1].bytes == 200);
    input.shape[0] = -1;
    assert(model_output_shapes(session, &input, outputs) && strstr(model_error(session), "negative"));

    assert(!run(session, 40, sizeof features) && scores[0] != 0);
    memcpy(first, scores, sizeof first);
    assert(run(session, 40, 100) && strstr(model_error(session), "output 'features' needs 204800 bytes, got 100"));
    assert(run(session, 41, sizeof features) && !run(session, 200, sizeof features));
    assert(repeats(session) && repeats(other));

    int status;
    if (!fork()) _exit(!repeats(session));
    assert(wait(&status) > 0 && status == 0);
    model_destroy(session);
    model_destroy(other);
    model_destroy(NULL);
    return 0;
}
