/* Encodes an image or a sound with llama.cpp's multimodal library.
 *
 *   their_encoder MODEL PROJECTOR WIDTH HEIGHT
 *
 * Reads RGB bytes from stdin or, if HEIGHT is 0, WIDTH samples as floats. Writes the embeddings to
 * stdout as floats. MODEL gives only a vocabulary and the size of an embedding. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mtmd.h"

static mtmd_bitmap *read_input(size_t width, size_t height)
{
    const size_t size = height ? 3 * width * height : width * sizeof(float);
    void *data = malloc(size);
    mtmd_bitmap *bitmap = NULL;
    if (data && fread(data, 1, size, stdin) == size)
        bitmap = height ? mtmd_bitmap_init(width, height, data)
                        : mtmd_bitmap_init_from_audio(width, data);
    free(data);
    return bitmap;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    struct mtmd_context_params params = mtmd_context_params_default();
    params.use_gpu = params.warmup = false;
    params.n_threads = params.image_min_tokens = 1;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    mtmd_context *context = model ? mtmd_init_from_file(argv[2], model, params) : NULL;
    const mtmd_bitmap *bitmap = read_input(strtoul(argv[3], NULL, 10), strtoul(argv[4], NULL, 10));
    const char *marker = mtmd_default_marker();
    const mtmd_input_text text = {.text = marker, .text_len = strlen(marker)};
    mtmd_input_chunks *chunks = mtmd_input_chunks_init();
    if (!context || !bitmap || mtmd_tokenize(context, chunks, &text, &bitmap, 1) != 0)
        return 1;
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, i);
        if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT)
            continue;
        if (mtmd_encode_chunk(context, chunk) != 0)
            return 1;
        fwrite(mtmd_get_output_embd(context), sizeof(float) * llama_model_n_embd_inp(model),
               mtmd_input_chunk_get_n_tokens(chunk), stdout);
    }
    return 0;
}
