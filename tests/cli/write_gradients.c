/* Shows the backward pass to the tests.
 *
 *   write-gradients STUDENT TEACHER FOLDER CONTEXT TOKEN...
 *
 * Prints the mean KLD, and adds each gradient to a file of floats in FOLDER, named as its tensor
 * is. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/backward.h"
#include "kernels/device.h"
#include "models/open.h"

static struct assay_error error;

static void require(bool succeeded)
{
    if (succeeded)
        return;
    fprintf(stderr, "write-gradients failed: %s\n", error.message);
    exit(1);
}

static int add_to_file(void *folder, const struct assay_gradient *gradient, struct assay_error *err)
{
    const struct assay_tensor *tensor = gradient->tensor;
    const size_t bytes = tensor->cols * sizeof(float);
    char path[PATH_MAX];
    require(assay_path(path, err, "%s/%s", (const char *)folder, tensor->name) == 0);
    const int fd = open(path, O_RDWR | O_CREAT, 0666);
    float *sums = assay_alloc(1, bytes, err);
    require(sums && fd >= 0 && ftruncate(fd, (off_t)(tensor->rows * bytes)) == 0);
    for (size_t r = 0; r < gradient->values.rows; r++) {
        const off_t at = (off_t)(assay_gradient_row(gradient, r) * bytes);
        const float *values = assay_view_row(&gradient->values, r);
        require(pread(fd, sums, bytes, at) == (ssize_t)bytes);
        for (size_t i = 0; i < tensor->cols; i++)
            sums[i] += values[i];
        require(pwrite(fd, sums, bytes, at) == (ssize_t)bytes);
    }
    free(sums);
    return close(fd);
}

static struct assay_model *open_model(const char *path)
{
    const struct assay_source *source = assay_open_source(path, &error);
    require(source != NULL);
    struct assay_model *model = assay_model_open(source, &error);
    require(model != NULL);
    return model;
}

int main(int argc, char **argv)
{
    require(argc > 5);
    const size_t context = strtoul(argv[4], NULL, 10), count = (size_t)argc - 5;
    const struct assay_model *student = open_model(argv[1]), *teacher = open_model(argv[2]);
    struct assay_backend *cpu = assay_device_open("cpu", &error);
    require(context && cpu);

    int32_t *tokens = assay_alloc(count, sizeof *tokens, &error);
    struct assay_backward *backward = assay_backward_open(student, teacher, cpu, context, &error);
    require(tokens && backward);
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)strtol(argv[5 + i], NULL, 10);
    double kld;
    require(assay_backward_teach(backward, tokens, count / context, &error) == 0);
    require(assay_backward_run(&kld, backward, NULL, count / context,
                               &(struct assay_gradient_sink){add_to_file, argv[3]}, &error) == 0);
    printf("%.17g\n", kld);
    free(tokens);
    return 0;
}
