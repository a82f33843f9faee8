/* Runs a model of one input through the library that `cliffless compile MODEL --emit library -o libmodel.so` writes.
 *
 *     cc run_model.c -I. -L. -lmodel -Wl,-rpath,'$ORIGIN' -o run_model
 *     ./run_model THREADS INPUT_FILE SIZE... > outputs.bin
 *
 * The input file and the outputs are raw bytes, as NumPy's `tofile` writes them. Shapes go to standard error.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "libmodel.h"

static void stop(const char *reason) {
    fprintf(stderr, "error: %s\n", reason);
    exit(1);
}

static void read_file(const char *path, model_tensor *tensor) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) stop("cannot open the input file");
    tensor->bytes = ftell(file);
    tensor->data = malloc(tensor->bytes);
    rewind(file);
    if (!tensor->data || fread(tensor->data, 1, tensor->bytes, file) != tensor->bytes) stop("cannot read the input file");
    fclose(file);
}

int main(int count, char **arguments) {
    model_tensor input = {0}, outputs[MODEL_OUTPUTS] = {0};
    if (MODEL_INPUTS != 1) stop("this example feeds one input");
    if (count < 3 || count - 3 > MODEL_MOST_AXES) stop("expected THREADS INPUT_FILE SIZE...");
    read_file(arguments[2], &input);
    for (input.rank = 0; input.rank < count - 3; input.rank++) input.shape[input.rank] = atoll(arguments[3 + input.rank]);

    model_session *session = model_create(atoi(arguments[1]));
    if (!session || model_output_shapes(session, &input, outputs)) stop(model_error(session));
    for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i].data = malloc(outputs[i].bytes);
    if (model_run(session, &input, outputs)) stop(model_error(session));
    model_destroy(session);

    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        fprintf(stderr, "output %d:", i);
        for (int axis = 0; axis < outputs[i].rank; axis++) fprintf(stderr, " %" PRId64, outputs[i].shape[axis]);
        fputc('\n', stderr);
        fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
        free(outputs[i].data);
    }
    free(input.data);
    return 0;
}
