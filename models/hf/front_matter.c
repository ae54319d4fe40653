#include "models/hf/front_matter.h"

#include <ctype.h>
#include <string.h>
#include <yaml.h>

#include "base/limits.h"

enum {
    MAX_TOKENS = 1 << 20,
    MAX_NAMES = 4096, /* of anchors, aliases and directives, each of which libyaml searches for */
};

static const char *const nulls[] = {"", "~", "null", "Null", "NULL", NULL};

static bool is_fence(const char *line)
{
    if (!assay_starts_with(line, "---"))
        return false;
    const char after = line[3 + strspn(line + 3, " \t")];
    return after == '\n' || after == '\0';
}

/* From the card's start to the closing fence, so that libyaml counts the card's own lines. Empty if
 * the card has no front matter. */
static struct assay_string find_block(const char *card)
{
    const char *opening = card + strspn(card, " \t\n");
    if (!is_fence(opening))
        return assay_string_of("");
    for (const char *end = strchr(opening, '\n'); end; end = strchr(end + 1, '\n'))
        if (is_fence(end + 1))
            return (struct assay_string){card, (size_t)(end - card)};
    return assay_string_of("");
}

/* The block with an empty line in place of the opening fence, which may be indented. */
static void copy_block(struct assay_buffer *out, struct assay_string block)
{
    bool opened = false;
    size_t at = 0;
    for (; at < block.size && !(opened && block.data[at] == '\n'); at++) {
        opened |= block.data[at] == '-';
        assay_buffer_puts(out, block.data[at] == '\n' ? "\n" : "");
    }
    assay_buffer_append(out, block.data + at, block.size - at);
}

static int start_parser(yaml_parser_t *parser, const struct assay_buffer *text,
                        struct assay_error *err)
{
    if (!yaml_parser_initialize(parser))
        return assay_fail_machine(err, "out of memory");
    yaml_parser_set_input_string(parser, (const unsigned char *)text->data, text->size);
    return 0;
}

static int fail_parser(const yaml_parser_t *parser, struct assay_error *err)
{
    if (parser->error == YAML_MEMORY_ERROR)
        return assay_fail_machine(err, "out of memory");
    if (parser->error == YAML_READER_ERROR)
        return assay_fail(err, "the front matter is not YAML (%s)", parser->problem);
    return assay_fail(err, "the front matter is not YAML (line %zu: %s)",
                      parser->problem_mark.line + 1, parser->problem);
}

static int check_limits(const struct assay_buffer *text, struct assay_error *err)
{
    yaml_parser_t parser;
    if (start_parser(&parser, text, err) != 0)
        return -1;
    int status = 0;
    size_t tokens = 0, names = 0, depth = 0;
    for (bool ended = false; status == 0 && !ended; tokens++) {
        yaml_token_t token;
        if (!yaml_parser_scan(&parser, &token)) {
            status = fail_parser(&parser, err);
            break;
        }
        switch (token.type) {
        case YAML_BLOCK_SEQUENCE_START_TOKEN:
        case YAML_BLOCK_MAPPING_START_TOKEN:
        case YAML_FLOW_SEQUENCE_START_TOKEN:
        case YAML_FLOW_MAPPING_START_TOKEN:
            depth++;
            break;
        case YAML_BLOCK_END_TOKEN:
        case YAML_FLOW_SEQUENCE_END_TOKEN:
        case YAML_FLOW_MAPPING_END_TOKEN:
            depth -= depth > 0;
            break;
        case YAML_ANCHOR_TOKEN:
        case YAML_ALIAS_TOKEN:
        case YAML_TAG_DIRECTIVE_TOKEN:
            names++;
            break;
        default:
            ended = token.type == YAML_STREAM_END_TOKEN;
        }
        yaml_token_delete(&token);
        if (depth > ASSAY_MAX_JSON_DEPTH)
            status = assay_fail(err, "the front matter is nested deeper than the limit of %d",
                                ASSAY_MAX_JSON_DEPTH);
        else if (names > MAX_NAMES)
            status = assay_fail(
                err, "the front matter has more anchors and aliases than the limit of %d",
                MAX_NAMES);
        else if (tokens > MAX_TOKENS)
            status =
                assay_fail(err, "the front matter has more parts than the limit of %d", MAX_TOKENS);
    }
    yaml_parser_delete(&parser);
    return status;
}

static int load(yaml_document_t *document, const struct assay_buffer *text, struct assay_error *err)
{
    yaml_parser_t parser;
    if (check_limits(text, err) != 0 || start_parser(&parser, text, err) != 0)
        return -1;
    yaml_document_t second = {0};
    int status = 0;
    if (!yaml_parser_load(&parser, document) || !yaml_parser_load(&parser, &second))
        status = fail_parser(&parser, err);
    else if (yaml_document_get_root_node(&second))
        status = assay_fail(err, "the front matter holds more than one YAML document");
    yaml_document_delete(&second);
    yaml_parser_delete(&parser);
    return status;
}

static const char *text_of(const yaml_node_t *scalar)
{
    return (const char *)scalar->data.scalar.value;
}

static bool is_plain(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool is_null(const yaml_node_t *node)
{
    return strcmp((const char *)node->tag, YAML_NULL_TAG) == 0 ||
           (is_plain(node) && assay_listed(text_of(node), nulls));
}

/* The value of `field` in node number `index`: a mapping, or a list of those that `<<` merges. A
 * mapping's own keys come first, and of those the last. NULL if there is none. */
static const yaml_node_t *find_field(yaml_document_t *document, int index, const char *field,
                                     bool *visited)
{
    const yaml_node_t *node = yaml_document_get_node(document, index), *found = NULL;
    if (visited[index] || node->type == YAML_SCALAR_NODE)
        return NULL;
    visited[index] = true;
    if (node->type == YAML_SEQUENCE_NODE) {
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             !found && item < node->data.sequence.items.top; item++)
            found = find_field(document, *item, field, visited);
        return found;
    }
    const yaml_node_pair_t *pairs = node->data.mapping.pairs.start;
    const size_t count = (size_t)(node->data.mapping.pairs.top - pairs);
    for (size_t i = count; !found && i-- > 0;) {
        const yaml_node_t *key = yaml_document_get_node(document, pairs[i].key);
        if (key->type == YAML_SCALAR_NODE && strcmp(text_of(key), field) == 0)
            found = yaml_document_get_node(document, pairs[i].value);
    }
    for (size_t i = count; !found && i-- > 0;) {
        const yaml_node_t *key = yaml_document_get_node(document, pairs[i].key);
        if (is_plain(key) && strcmp(text_of(key), "<<") == 0)
            found = find_field(document, pairs[i].value, field, visited);
    }
    return found;
}

/* Without the space around it, such as the newline that ends a block scalar. Aliases can repeat a
 * long text, so `bytes` counts those of the field so far. */
static int add_text(json_t *texts, size_t *bytes, const yaml_node_t *node, struct assay_error *err)
{
    if (node->type != YAML_SCALAR_NODE || is_null(node))
        return 0;
    struct assay_string text = assay_string_of(text_of(node));
    *bytes += text.size;
    if (*bytes > ASSAY_MAX_TYPED_BYTES)
        return assay_fail(err, "its aliases make it longer than the limit of a card");
    while (text.size && isspace((unsigned char)text.data[0]))
        text = (struct assay_string){text.data + 1, text.size - 1};
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    if (text.size && json_array_append_new(texts, assay_json_string(text)) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

static int read_field(json_t *texts, yaml_document_t *document, const char *field,
                      struct assay_error *err)
{
    const size_t nodes = (size_t)(document->nodes.top - document->nodes.start);
    bool *visited = assay_alloc(nodes + 1, sizeof *visited, err); /* nodes count from 1 */
    if (!visited)
        return -1;
    const yaml_node_t *value = nodes ? find_field(document, 1, field, visited) : NULL;
    free(visited);
    size_t bytes = 0;
    if (!value)
        return 0;
    if (value->type != YAML_SEQUENCE_NODE)
        return add_text(texts, &bytes, value, err);
    for (const yaml_node_item_t *item = value->data.sequence.items.start;
         item < value->data.sequence.items.top; item++)
        if (add_text(texts, &bytes, yaml_document_get_node(document, *item), err) != 0)
            return assay_fail_in(err, field);
    return 0;
}

static int read_fields(json_t *out, yaml_document_t *document, const char *const *fields,
                       struct assay_error *err)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    if (root && root->type != YAML_MAPPING_NODE && !is_null(root))
        return assay_fail(err, "the front matter is not a YAML mapping of names to values");
    for (; *fields; fields++) {
        json_t *texts = json_array();
        if (json_object_set_new(out, *fields, texts) != 0)
            return assay_fail_machine(err, "out of memory");
        if (read_field(texts, document, *fields, err) != 0)
            return -1;
    }
    return 0;
}

json_t *assay_front_matter(const char *card, const char *const *fields, struct assay_error *err)
{
    struct assay_buffer text = {0};
    yaml_document_t document = {0};
    json_t *out = json_object();
    copy_block(&text, find_block(card));
    if (assay_buffer_check(&text, err) != 0 || (text.size && load(&document, &text, err) != 0) ||
        read_fields(out, &document, fields, err) != 0) {
        json_decref(out);
        out = NULL;
    }
    yaml_document_delete(&document);
    assay_buffer_free(&text);
    return out;
}
