// llama MODEL: writes a random two-layer model there, and prints "ok" if llama.cpp's Vulkan back end gives the logits
// that its CPU back end does, for a prompt and for one more token.

#include <gguf.h>
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 256, HIDDEN = 512, HEADS = 4, LAYERS = 2, VOCABULARY = 128, PROMPT = 12 };

static struct ggml_context *tensors;
static struct gguf_context *file;

// A single row is a norm's weights, which are not quantised.
static void add_tensor(int layer, const char *name, int columns, int rows) {
    static float values[WIDTH * HIDDEN];
    for (int i = 0; i < columns * rows; i++) values[i] = (rows == 1) + (drand48() - 0.5) / 8;
    enum ggml_type type = rows == 1 ? GGML_TYPE_F32 : GGML_TYPE_Q4_K;
    struct ggml_tensor *tensor = ggml_new_tensor_2d(tensors, type, columns, rows);
    ggml_quantize_chunk(type, values, tensor->data, 0, rows, columns, NULL);
    gguf_add_tensor(file, layer < 0 ? ggml_format_name(tensor, "%s.weight", name)
                                    : ggml_format_name(tensor, "blk.%d.%s.weight", layer, name));
}

static void write_model(const char *path) {
    tensors = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
    file = gguf_init_empty();
    gguf_set_val_str(file, "general.architecture", "llama");
    gguf_set_val_str(file, "tokenizer.ggml.model", "no_vocab");
    gguf_set_val_u32(file, "llama.vocab_size", VOCABULARY);
    gguf_set_val_u32(file, "llama.context_length", 256);
    gguf_set_val_u32(file, "llama.embedding_length", WIDTH);
    gguf_set_val_u32(file, "llama.feed_forward_length", HIDDEN);
    gguf_set_val_u32(file, "llama.block_count", LAYERS);
    gguf_set_val_u32(file, "llama.attention.head_count", HEADS);
    gguf_set_val_f32(file, "llama.attention.layer_norm_rms_epsilon", 1e-5);
    add_tensor(-1, "token_embd", WIDTH, VOCABULARY);
    add_tensor(-1, "output_norm", WIDTH, 1);
    add_tensor(-1, "output", WIDTH, VOCABULARY);
    for (int layer = 0; layer < LAYERS; layer++) {
        const char *squares[] = {"attn_q", "attn_k", "attn_v", "attn_output"};
        for (int i = 0; i < 4; i++) add_tensor(layer, squares[i], WIDTH, WIDTH);
        add_tensor(layer, "attn_norm", WIDTH, 1);
        add_tensor(layer, "ffn_norm", WIDTH, 1);
        add_tensor(layer, "ffn_gate", WIDTH, HIDDEN);
        add_tensor(layer, "ffn_up", WIDTH, HIDDEN);
        add_tensor(layer, "ffn_down", HIDDEN, WIDTH);
    }
    if (!gguf_write_to_file(file, path, false)) exit(1);
}

// With no device, on the CPU.
static void evaluate(const char *path, ggml_backend_dev_t device, float logits[2][VOCABULARY]) {
    struct llama_model_params where = llama_model_default_params();
    where.devices = (ggml_backend_dev_t[]){device, NULL};
    where.n_gpu_layers = device ? LAYERS + 1 : 0;
    struct llama_context_params how = llama_context_default_params();
    how.n_threads = how.n_threads_batch = 1;
    struct llama_model *model = llama_model_load_from_file(path, where);
    struct llama_context *context = model ? llama_init_from_model(model, how) : NULL;
    llama_token tokens[PROMPT + 1];
    for (int i = 0; i <= PROMPT; i++) tokens[i] = i * 37 % VOCABULARY;
    for (int step = 0; step < 2; step++) {
        if (!context || llama_decode(context, llama_batch_get_one(tokens + step * PROMPT, step ? 1 : PROMPT))) exit(1);
        memcpy(logits[step], llama_get_logits_ith(context, -1), sizeof logits[step]);
    }
    llama_free(context);
    llama_model_free(model);
}

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int count, char **arguments) {
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    ggml_backend_dev_t gpu = ggml_backend_dev_by_name("Vulkan0");
    if (count != 2 || !gpu || !strstr(ggml_backend_dev_description(gpu), "RADV")) return puts("no model or no RADV"), 1;
    write_model(arguments[1]);
    float expected[2][VOCABULARY], got[2][VOCABULARY];
    evaluate(arguments[1], NULL, expected);
    evaluate(arguments[1], gpu, got);
    for (int step = 0; step < 2; step++) {
        double error = 0, size = 0;
        for (int i = 0; i < VOCABULARY; i++) {
            error += (got[step][i] - expected[step][i]) * (got[step][i] - expected[step][i]);
            size += expected[step][i] * expected[step][i];
        }
        printf("relative squared error: %.5f\n", error / size);
        // The two round differently. No error at all would mean that the CPU has done both.
        if (!(0 < error && error < size / 200)) return 1;
    }
    puts("ok");
}
