#include "models/hf/sampling.h"

#include <float.h>
#include <math.h>

#include "base/json.h"

/* Of two with one key, the later wins. */
static const struct {
    const char *name, *key;
    bool whole;
} numbers[] = {
    {"top_k", "general.sampling.top_k", true},
    {"temperature", "general.sampling.temp", false},
    {"top_p", "general.sampling.top_p", false},
    {"min_p", "general.sampling.min_p", false},
    {"repetition_penalty", "general.sampling.penalty_repeat", false},
    {"penalty_repeat", "general.sampling.penalty_repeat", false},
    {"penalty_last_n", "general.sampling.penalty_last_n", true},
    {"xtc_probability", "general.sampling.xtc_probability", false},
    {"xtc_threshold", "general.sampling.xtc_threshold", false},
    {"mirostat", "general.sampling.mirostat", true},
    {"mirostat_tau", "general.sampling.mirostat_tau", false},
    {"mirostat_eta", "general.sampling.mirostat_eta", false},
};

static bool is_whole(const json_t *value)
{
    const double number = json_number_value(value);
    return json_is_number(value) && number == floor(number) && fabs(number) <= INT32_MAX;
}

static int write_numbers(struct assay_keys *keys, const json_t *json, struct assay_error *err)
{
    for (size_t i = 0; i < ASSAY_COUNT(numbers); i++) {
        const json_t *value = assay_json_member(json, numbers[i].name);
        const double number = assay_json_real(json, numbers[i].name);
        if (!value)
            continue;
        if (numbers[i].whole ? !is_whole(value) : !(fabs(number) <= FLT_MAX))
            return assay_fail(err, "%s must be a %s number", numbers[i].name,
                              numbers[i].whole ? "whole" : "finite");
        if (numbers[i].whole)
            assay_keys_set_scalar(keys, numbers[i].key, ASSAY_VALUE_I32,
                                  &(int32_t){(int32_t)number});
        else
            assay_keys_set_f32(keys, numbers[i].key, number);
    }
    return 0;
}

int assay_convert_sampling(struct assay_keys *keys, const char *folder, struct assay_error *err)
{
    static const char name[] = "generation_config.json";
    json_t *json;
    if (assay_json_load_config(&json, folder, name, false, err) != 0)
        return -1;
    const char *samplers = assay_json_text(json, "sequence", NULL);
    if (samplers)
        assay_keys_set_text(keys, "general.sampling.sequence", samplers);
    int status = 0;
    if (write_numbers(keys, json, err) != 0)
        status = assay_fail_in(err, name);
    json_decref(json);
    return status;
}
