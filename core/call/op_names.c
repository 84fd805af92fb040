/* Sorts ops by the words in their names. A name that fits no pattern is assumed to matter,
 * so a wrong guess shows as a gap, which a suppression can accept. */
#include "core/call/op_names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 256 };

/* Shell patterns for a name as `_lower_case_words_`. A bare word stands for `*_word_*`. The first
 * row that fits decides. */
static const struct {
    enum qs_op_work work;
    const char *patterns;
} rows[] = {
    /* Inductor names its element-wise kernels after the ops beside them too. */
    {QS_WORK_MINOR,
     "_triton_poi_* _triton_red_* _triton_per_* _triton_for_* _triton_ *_quant_deep_gemm_*"},
    {QS_WORK_NONE, "_get_* _configure_* _create_* _destroy_* *_workspace_ _prepare_* _init_* "
                   "_plan_* *_plan_ *_planner_ *_init_ *_size_ *_sizes_ "
                   "*_bytes_ *_metadata_ *_schedule_ *_algos_ *_implement_ *_profile_ *_repack_ "
                   "*_offset_ *_offsets_ *_indptr_ *_dequant_ *_gather_cache_ *_kv_concat_"},
    /* SGLang names these after the attention or the GEMM that they feed. */
    {QS_WORK_NONE, "_concat_and_cast_* _concat_mla_*"},
    {QS_WORK_MINOR, "_per_tensor_quant_* _per_token_group_quant_*"},
    {QS_WORK_MAIN, "*gemm[!a]* *gemv* *matmul* mm bmm linear einsum nvjet"},
    {QS_WORK_MINOR, "merge combine"},
    {QS_WORK_MAIN, "*attn* *attention* *fmha* mha xqa"},
    {QS_WORK_NONE, "copy memcpy memset clone cast convert upconvert dequant dequantize elementwise "
                   "fill zero pad cat view ref expand gather scatter swap transfer hicache "
                   "permute unpermute shuffle transpose reorder rearrange interleave swizzle "
                   "pack prepack repack preprocess metadata plan index_select"},
    {QS_WORK_MINOR, "topk top_k softmax align sum sort count finalize *_quant_ *_quantize_ "
                    "*_activation_ *_expert_map_ _fused_q_"},
    {QS_WORK_MAIN, "moe expert experts marlin machete mla decode prefill paged kv cache kvcache"},
    {QS_WORK_MINOR, "*quant* *norm* act activation silu gelu swiglu rope rotary scale scales amax "
                    "absmax hadamard reduce allreduce routing add mul"},
};

/* FlashAttnFwd_kernel becomes _flash_attn_fwd_. */
static void split_into_words(const char *name, size_t length, char words[2 * MAX_NAME + 3])
{
    static const char ending[] = "_kernel_";
    size_t end = 0;
    words[end++] = '_';
    for (size_t i = 0; i < length && i < MAX_NAME; i++) {
        unsigned char letter = name[i];
        bool splits = !isalnum(letter) || (isupper(letter) && i && !isupper(name[i - 1] & 0xFF));
        if (splits && words[end - 1] != '_')
            words[end++] = '_';
        if (isalnum(letter))
            words[end++] = (char)tolower(letter);
    }
    if (words[end - 1] != '_')
        words[end++] = '_';
    words[end] = '\0';
    if (end > strlen(ending) && strcmp(words + end - strlen(ending), ending) == 0)
        words[end - strlen(ending) + 1] = '\0';
}

static bool fits_one(const char *patterns, const char *name)
{
    for (size_t length; *patterns; patterns += length + (patterns[length] == ' ')) {
        length = strcspn(patterns, " ");
        char pattern[64];
        snprintf(pattern, sizeof pattern,
                 *patterns == '_' || *patterns == '*' ? "%.*s" : "*_%.*s_*", (int)length, patterns);
        if (fnmatch(pattern, name, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

static enum qs_op_work work_of(const char *name, size_t length)
{
    char words[2 * MAX_NAME + 3];
    split_into_words(name, length, words);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (fits_one(rows[i].patterns, words))
            return rows[i].work;
    return QS_WORK_UNKNOWN;
}

struct name_parts {
    /* In _ZN4vllm11copy_kernelIfEEv, the last identifier in front of the template arguments. The
     * arguments mention copies and layouts in any CUTLASS GEMM. */
    const char *own;
    size_t own_length;
    size_t template_length;
};

static struct name_parts parts_of(const char *name)
{
    struct name_parts parts = {name, strlen(name), 0};
    bool is_in_own_name = true, is_in_template = false;
    const char *at = name + (strncmp(name, "_Z", 2) == 0 ? 2 : parts.own_length);
    while (*at && !(*at == 'L' && is_in_template)) {
        if (isdigit(*at & 0xFF)) {
            char *identifier;
            size_t stated = strtoul(at, &identifier, 10);
            at = identifier + strnlen(identifier, stated);
            if (is_in_own_name)
                parts = (struct name_parts){identifier, at - identifier, 0};
        } else {
            is_in_own_name &= *at == 'N' || *at == 'L';
            is_in_template |= *at == 'I';
            /* A substitution such as S1_ has digits that are no length. */
            at += 1 + (*at == 'S' || *at == 'T' ? strspn(at + 1, "0123456789") : 0);
        }
    }
    parts.template_length = at - name;
    return parts;
}

enum qs_op_work qs_work_by_name(const char *module, const char *function)
{
    struct name_parts parts = parts_of(function);
    enum qs_op_work work = work_of(parts.own, parts.own_length);
    if (work != QS_WORK_UNKNOWN)
        return work;
    /* Such as `run` in the module of one kernel, or CUTLASS's `device_kernel`. */
    work = work_of(module, strlen(module));
    if (work != QS_WORK_UNKNOWN)
        return work == QS_WORK_NONE ? QS_WORK_UNKNOWN : work;
    return strcasestr(function, "gemm") || strcasestr(function, "attn") ? QS_WORK_MAIN : work;
}

const char *qs_shorten_template_name(const char *name, char *shortened, size_t size)
{
    size_t length = parts_of(name).template_length;
    snprintf(shortened, size, "%.*s%s", (int)length, name, name[length] ? "*" : "");
    return shortened;
}

/* Not float4 or int4, which are CUDA's vectors. cuBLAS writes E4M3 and E5M2 operands as q and r. */
bool qs_name_shows_low_precision(const char *name)
{
    return fits_one("*fp8* *float8* *fp4* *e4m3* *e5m2* *e8m0* *e2m1*", name) ||
           (strncmp(name, "nvjet_", strlen("nvjet_")) == 0 &&
            (strstr(name, "_qq") || strstr(name, "_qr") || strstr(name, "_rq")));
}

bool qs_name_shows_integer_codes(const char *name)
{
    return fits_one("*marlin* *machete* *awq* *gptq* *w4a* *w8a* *wna16* *_int8* *int8_*", name);
}
