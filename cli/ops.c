/* `lockstep ops`: the op table, an operator a line. */
#include <string.h>

#include "cli.h"

static int op_order(const void *left, const void *right) {
    const OpDef *a = *(const OpDef *const *)left, *b = *(const OpDef *const *)right;
    int order = strcmp(op_domain(a), op_domain(b));
    if (!order)
        order = strcmp(a->name, b->name);
    return order ? order : a->since - b->since;
}

static bool same_operator(const OpDef *a, const OpDef *b) {
    return strcmp(a->name, b->name) == 0 && strcmp(op_domain(a), op_domain(b)) == 0;
}

/* The table's names are plain identifiers, so JSON needs no escapes. */
static void print_ops(const OpList *list, bool json) {
    if (json)
        printf("{\"ops\": [");
    else
        printf("%-20s %-32s %s\n", "DOMAIN", "OPERATOR", "MEANINGS SINCE OPSET");
    for (size_t i = 0; i < list->count;) {
        const OpDef *def = list->items[i];
        const char *domain = *op_domain(def) ? op_domain(def) : "ai.onnx";
        if (json)
            printf("%s\n{\"domain\": \"%s\", \"name\": \"%s\", \"since\": [", i ? "," : "", domain,
                   def->name);
        else
            printf("%-20s %-32s ", domain, def->name);
        for (; i < list->count && same_operator(def, list->items[i]); i++)
            printf("%s%d", list->items[i] == def ? "" : ", ", list->items[i]->since);
        fputs(json ? "]}" : "\n", stdout);
    }
    if (json)
        puts("\n]}");
}

int command_ops(int argc, char **argv) {
    const char *format = "text";
    if (argc == 3 && strcmp(argv[1], "--format") == 0)
        format = argv[2];
    else if (argc == 2 && strncmp(argv[1], "--format=", 9) == 0)
        format = argv[1] + 9;
    else if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        return puts("Usage: lockstep ops [--format text|json]\n\nList the supported operators.") < 0;
    else if (argc > 1)
        return complain("unexpected argument '%s'; ops takes only --format text|json", argv[1]);
    if (strcmp(format, "text") != 0 && strcmp(format, "json") != 0)
        return complain("option 'format': '%s' is not one of text, json", format);

    CLEANUP(vec_free) OpList list = {0};
    Error err;
    if (plan_list_ops(&list, &err) != OK)
        return complain("%s", err.message);
    qsort(list.items, list.count, sizeof(const OpDef *), op_order);
    print_ops(&list, strcmp(format, "json") == 0);
    return 0;
}
