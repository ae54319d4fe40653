#include "engine/tokenizer/literals.h"

#include "base/limits.h"

struct edge {
    int32_t from, byte;
};

struct assay_literal_node {
    struct edge edge; /* that leads here */
    int32_t depth;
    int32_t suffix;  /* the deepest other node that this one ends with */
    int32_t literal; /* the longest that this one ends with, or -1 */
};

void assay_literals_add(struct assay_literals *literals, struct assay_string text, int32_t id)
{
    const struct assay_literal literal = {text, id, -1};
    assay_buffer_append(&literals->items, &literal, sizeof literal);
    literals->count++;
    literals->bytes += text.size;
}

static int longest_first(const void *left, const void *right)
{
    const struct assay_literal *a = left, *b = right;
    if (a->text.size != b->text.size)
        return a->text.size > b->text.size ? -1 : 1;
    return a->id - b->id;
}

static struct assay_string key_of(const struct edge *edge)
{
    return (struct assay_string){(const char *)edge, sizeof *edge};
}

/* The deepest node that `node`, followed by `byte`, ends with. */
static int32_t follow(const struct assay_literals *literals, int32_t node, unsigned char byte)
{
    for (; node != 0; node = literals->nodes[node].suffix) {
        const int32_t next = assay_map_find(&literals->edges, key_of(&(struct edge){node, byte}));
        if (next >= 0)
            return next;
    }
    return literals->first_edges[byte];
}

/* The node one byte below `parent`, which is made if need be. Every shallower node must exist. */
static int32_t descend(struct assay_literals *literals, int32_t *count, int32_t parent,
                       unsigned char byte)
{
    struct assay_literal_node *nodes = literals->nodes;
    const int32_t found = follow(literals, parent, byte);
    if (nodes[found].depth > nodes[parent].depth)
        return found;
    const int32_t node = (*count)++;
    nodes[node] = (struct assay_literal_node){
        {parent, byte}, nodes[parent].depth + 1, found, nodes[found].literal};
    if (parent == 0)
        literals->first_edges[byte] = node;
    else
        assay_map_add(&literals->edges, key_of(&nodes[node].edge), node);
    return node;
}

int assay_literals_index(struct assay_literals *literals, struct assay_error *err)
{
    if (assay_buffer_check(&literals->items, err) != 0)
        return -1;
    if (literals->count == 0)
        return 0;
    if (literals->bytes > ASSAY_MAX_ADDED_BYTES)
        return assay_fail(err, "the tokenizer's added tokens are longer than the limit of %d MiB",
                          ASSAY_MAX_ADDED_BYTES >> 20);
    struct assay_literal *items = (struct assay_literal *)literals->items.data;
    qsort(items, literals->count, sizeof *items, longest_first);
    literals->nodes = assay_alloc(literals->bytes + 1, sizeof *literals->nodes, err);
    if (!literals->nodes || assay_map_init(&literals->edges, literals->bytes, err) != 0)
        return -1;
    int32_t *reached = assay_alloc(literals->count, sizeof *reached, err), count = 1;
    if (!reached)
        return -1;

    literals->nodes[0].literal = -1;
    for (size_t depth = 0; depth < items[0].text.size; depth++)
        for (size_t i = 0; i < literals->count && depth < items[i].text.size; i++) {
            reached[i] =
                descend(literals, &count, reached[i], (unsigned char)items[i].text.data[depth]);
            if (depth + 1 == items[i].text.size) {
                struct assay_literal_node *node = &literals->nodes[reached[i]];
                items[i].shorter = literals->nodes[node->suffix].literal;
                node->literal = (int32_t)i;
            }
        }
    free(reached);
    return 0;
}

void assay_literals_free(struct assay_literals *literals)
{
    assay_map_free(&literals->edges);
    free(literals->nodes);
    assay_buffer_free(&literals->items);
}

struct occurrence {
    int32_t literal;
    uint32_t end;
};

/* Occurrences that may overlap each other, and no other. */
struct group {
    struct assay_buffer occurrences;
    size_t start, end;
    struct assay_buffer owners; /* for each byte, 1 + the literal that is cut out there, or 0 */
};

static int in_cutting_order(const void *left, const void *right)
{
    const struct occurrence *a = left, *b = right;
    if (a->literal != b->literal)
        return a->literal - b->literal;
    return a->end < b->end ? -1 : 1;
}

/* Cuts out the longest occurrences. One that a cut has spoilt gives way to the shorter literal that
 * it ends with. No cut is shorter than what is tried after it, so two bytes tell if there
 * is room. */
static void cut_longest(struct group *group, const struct assay_literal *items)
{
    struct occurrence *occurrences = (struct occurrence *)group->occurrences.data;
    int32_t *owners = (int32_t *)group->owners.data;
    const size_t count = group->occurrences.size / sizeof *occurrences;
    qsort(occurrences, count, sizeof *occurrences, in_cutting_order);
    const size_t size = items[occurrences[0].literal].text.size;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct occurrence next = occurrences[i];
        const size_t end = next.end - group->start;
        if (owners[end - 1])
            continue;
        if (items[next.literal].text.size < size) {
            occurrences[kept++] = next;
        } else if (!owners[end - size]) {
            for (size_t at = end - size; at < end; at++)
                owners[at] = next.literal + 1;
        } else if (items[next.literal].shorter >= 0) {
            occurrences[kept++] = (struct occurrence){items[next.literal].shorter, next.end};
        }
    }
    group->occurrences.size = kept * sizeof *occurrences;
}

struct search {
    const struct assay_literal *items;
    const char *text;
    int (*take)(void *context, struct assay_string place, int32_t id, struct assay_error *err);
    void *context;
};

/* Leaves the group empty. */
static int cut_group(struct group *group, const struct search *search, struct assay_error *err)
{
    const size_t size = group->end - group->start;
    group->owners.size = 0;
    if (assay_buffer_check(&group->occurrences, err) != 0 ||
        assay_buffer_resize(&group->owners, size * sizeof(int32_t), err) != 0)
        return -1;
    while (group->occurrences.size)
        cut_longest(group, search->items);

    const int32_t *owners = (const int32_t *)group->owners.data;
    for (size_t at = 0; at < size;) {
        if (!owners[at]) {
            at++;
            continue;
        }
        const struct assay_literal *literal = &search->items[owners[at] - 1];
        const struct assay_string place = {search->text + group->start + at, literal->text.size};
        if (search->take(search->context, place, literal->id, err) != 0)
            return -1;
        at += place.size;
    }
    group->start = group->end = 0;
    return 0;
}

int assay_literals_find(const struct assay_literals *literals, struct assay_string text,
                        int take(void *context, struct assay_string place, int32_t id,
                                 struct assay_error *err),
                        void *context, struct assay_error *err)
{
    if (literals->count == 0)
        return 0;
    const struct search search = {(const struct assay_literal *)literals->items.data, text.data,
                                  take, context};
    struct group group = {0};
    int32_t node = 0;
    int status = -1;
    for (size_t end = 1; end <= text.size; end++) {
        node = follow(literals, node, (unsigned char)text.data[end - 1]);
        /* No occurrence to come can start before this. */
        const size_t earliest = end - (size_t)literals->nodes[node].depth;
        if (group.end && earliest >= group.end && cut_group(&group, &search, err) != 0)
            goto done;
        const struct occurrence found = {literals->nodes[node].literal, (uint32_t)end};
        if (found.literal < 0)
            continue;
        if (!group.end)
            group.start = earliest;
        group.end = end;
        assay_buffer_append(&group.occurrences, &found, sizeof found);
    }
    if (group.end && cut_group(&group, &search, err) != 0)
        goto done;
    status = 0;
done:
    assay_buffer_free(&group.owners);
    assay_buffer_free(&group.occurrences);
    return status;
}
