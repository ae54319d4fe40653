#include "quantize/rule_index.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "gguf/source.h"

enum {
    ANY = 256, /* the symbol of a dot */
    NONE = -1,
};

/* The root is node 0. It has the rules that start with no plain character. */
struct node {
    int32_t symbol;
    int32_t child, sibling;
    int32_t first_rule, last_rule;
};

static struct node *node_at(const struct assay_rule_index *index, int32_t number)
{
    return (struct node *)index->nodes.data + number;
}

static int32_t *follower_of(const struct assay_rule_index *index, int32_t rule)
{
    return (int32_t *)index->followers.data + rule;
}

/* Whether a match need not begin as the pattern does. If in doubt, it need not. */
static bool has_outer_bar(const char *pattern)
{
    static const char *const hiding_brackets[] = {"\\Q", "\\c", "#", "[", "(*", "(?C"};
    if (!strchr(pattern, '|'))
        return false;
    for (size_t i = 0; i < ASSAY_COUNT(hiding_brackets); i++)
        if (strstr(pattern, hiding_brackets[i]))
            return true;
    long depth = 0;
    for (const char *c = pattern; *c; c++) {
        if (*c == '|' && depth == 0)
            return true;
        depth += (*c == '(') - (*c == ')');
        c += *c == '\\' && c[1];
    }
    return false;
}

/* Takes a character, escaped or not, or a dot. Gives NONE at anything else. */
static int32_t take_symbol(const char **pattern)
{
    const unsigned char *c = (const unsigned char *)*pattern;
    if (c[0] == '\\' && c[1] == 'x' && isxdigit(c[2]) && isxdigit(c[3])) {
        *pattern += 4;
        return tolower((int)strtol((char[]){(char)c[2], (char)c[3], '\0'}, NULL, 16));
    }
    if (c[0] == '\\' && ispunct(c[1])) {
        *pattern += 2;
        return c[1];
    }
    if (!c[0] || strchr("\\^$|?*+()[]{}", c[0]))
        return NONE;
    *pattern += 1;
    return c[0] == '.' ? ANY : tolower(c[0]);
}

/* Symbols that every name has in a row if `pattern` matches it. Returns their number. */
static size_t plain_start(int32_t symbols[ASSAY_NAME_BYTES], const char *pattern)
{
    size_t count = 0;
    if (has_outer_bar(pattern))
        return 0;
    if (assay_starts_with(pattern, "^"))
        pattern += 1;
    if (assay_starts_with(pattern, ".*"))
        pattern += 2;
    while (count < ASSAY_NAME_BYTES && (symbols[count] = take_symbol(&pattern)) != NONE)
        count++;
    /* What follows may make the last one optional. */
    return count && *pattern && *pattern != '$' ? count - 1 : count;
}

static int32_t child_of(const struct assay_rule_index *index, int32_t parent, int32_t symbol)
{
    int32_t child = node_at(index, parent)->child;
    while (child != NONE && node_at(index, child)->symbol != symbol)
        child = node_at(index, child)->sibling;
    return child;
}

static int add_node(struct assay_rule_index *index, int32_t symbol, int32_t sibling,
                    struct assay_error *err)
{
    const struct node node = {symbol, .child = NONE, sibling, .first_rule = NONE,
                              .last_rule = NONE};
    assay_buffer_append(&index->nodes, &node, sizeof node);
    return assay_buffer_check(&index->nodes, err);
}

int assay_rule_index_add(struct assay_rule_index *index, const char *pattern,
                         struct assay_error *err)
{
    if (!index->nodes.size && add_node(index, NONE, NONE, err) != 0)
        return -1;
    int32_t symbols[ASSAY_NAME_BYTES], at = 0;
    const size_t count = plain_start(symbols, pattern);
    for (size_t i = 0; i < count; i++) {
        int32_t child = child_of(index, at, symbols[i]);
        if (child == NONE) {
            child = (int32_t)(index->nodes.size / sizeof(struct node));
            if (add_node(index, symbols[i], node_at(index, at)->child, err) != 0)
                return -1;
            node_at(index, at)->child = child;
        }
        at = child;
    }

    const int32_t rule = (int32_t)(index->followers.size / sizeof(int32_t));
    assay_buffer_append(&index->followers, &(int32_t){NONE}, sizeof(int32_t));
    if (assay_buffer_check(&index->followers, err) != 0)
        return -1;
    struct node *node = node_at(index, at);
    if (node->first_rule == NONE)
        node->first_rule = rule;
    else
        *follower_of(index, node->last_rule) = rule;
    node->last_rule = rule;
    return 0;
}

void assay_rule_index_free(struct assay_rule_index *index)
{
    assay_buffer_free(&index->nodes);
    assay_buffer_free(&index->followers);
}

struct search {
    const struct assay_rule_index *index;
    bool (*matches)(void *context, size_t rule);
    void *context;
    size_t first; /* of those that have matched */
};

static void try_rules(struct search *search, int32_t node)
{
    for (int32_t rule = node_at(search->index, node)->first_rule;
         rule != NONE && (size_t)rule < search->first; rule = *follower_of(search->index, rule))
        if (search->matches(search->context, (size_t)rule))
            search->first = (size_t)rule;
}

/* Visits the nodes that spell the start of `text`. A node has at most two such children, so one at
 * most is left waiting at each depth. */
static void descend(struct search *search, const char *text)
{
    struct visit {
        int32_t node;
        const char *rest;
    } waiting[ASSAY_NAME_BYTES + 1] = {{0, text}};
    for (size_t count = 1; count > 0;) {
        const struct visit visit = waiting[--count];
        const int32_t symbols[] = {tolower((unsigned char)*visit.rest), ANY};
        for (size_t i = 0; *visit.rest && i < ASSAY_COUNT(symbols); i++) {
            const int32_t child = child_of(search->index, visit.node, symbols[i]);
            if (child == NONE)
                continue;
            try_rules(search, child);
            waiting[count++] = (struct visit){child, visit.rest + 1};
        }
    }
}

size_t assay_rule_index_find(const struct assay_rule_index *index, const char *name,
                             bool (*matches)(void *context, size_t rule), void *context)
{
    struct search search = {index, matches, context, index->followers.size / sizeof(int32_t)};
    if (search.first == 0)
        return 0;
    for (const char *start = name; *start; start++)
        descend(&search, start);
    try_rules(&search, 0);
    return search.first;
}
