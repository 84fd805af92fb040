/* Parses rules: their names, what they match and their signatures. */
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "base/message.h"
#include "shim/report/gaps.h"
#include "shim/rules/parser.h"
#include "shim/rules/tensor_line.h"

void qs_note_refused_rule(const char *name)
{
    qs_gap_add(qs_op_named(name, QS_OP_OTHER), QS_REFUSED_RULE);
}

bool qs_parse_error(const struct qs_parser *parser, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    qs_say("%.400s:%d: %s. %s", parser->file, parser->words.line, message,
           parser->rule ? "This rule is not used." : "Lines up to the next rule are not used.");
    return false;
}

int qs_index_of(const char *word, const char *const *choices, int count)
{
    for (int i = 0; i < count; i++)
        if (strcasecmp(word, choices[i]) == 0)
            return i;
    return -1;
}

int qs_parse_choice(const struct qs_parser *parser, const char *what, const char *word,
                    const char *const *choices, int count)
{
    int index = qs_index_of(word, choices, count);
    if (index < 0) {
        char allowed[400] = "";
        struct qs_line line = QS_LINE(allowed);
        for (int i = 0; i < count; i++)
            qs_put(&line, "%s%s", i ? ", " : "", choices[i]);
        qs_parse_error(parser, "unknown %s '%.60s'. Allowed: %s", what, word, allowed);
    }
    return index;
}

static bool parse_match(struct qs_parser *parser, enum qs_abi abi)
{
    struct qs_rule *rule = parser->rule;
    static const char *const forms[] = {"tvm-ffi MODULE FUNCTION", "torch-op NAMESPACE NAME",
                                        "kernel NAME", "function NAME",
                                        "python-function MODULE FUNCTION"};
    /* Where there is no module, the keyword stands in for it. */
    int last = abi == QS_KERNEL || abi == QS_FUNCTION ? 1 : 2;
    if (parser->words.count != last + 1)
        return qs_parse_error(parser, "expected '%s'", forms[abi]);
    if (rule->match_count == QS_MAX_MATCHES)
        return qs_parse_error(parser, "a rule takes at most %d tvm-ffi, torch-op and kernel lines",
                              QS_MAX_MATCHES);
    rule->matches[rule->match_count++] =
        (struct qs_match){abi, parser->words.word[last - 1], parser->words.word[last]};
    return true;
}

/* NAME[:TYPE][?] */
static bool parse_parameter(struct qs_parser *parser, char *word, struct qs_parameter *parameter)
{
    static const char *const types[] = {"tensor", "int", "bool", "float", "str", "list", "any"};
    static const uint8_t accepted[] = {1 << QS_VALUE_TENSOR,
                                       1 << QS_VALUE_NUMBER,
                                       1 << QS_VALUE_NUMBER,
                                       1 << QS_VALUE_NUMBER,
                                       1 << QS_VALUE_STRING,
                                       1 << QS_VALUE_LIST,
                                       UINT8_MAX};
    char *last = word + strlen(word) - 1;
    bool optional = *last == '?';
    if (optional)
        *last = '\0';
    const char *name = strsep(&word, ":");
    int type = word ? qs_parse_choice(parser, "type", word, types, sizeof accepted) : 0;
    if (type < 0)
        return false;
    if (!*name || strpbrk(name, "[].=!|?"))
        return qs_parse_error(parser, "'%.60s' is no argument name. Allowed: NAME[:TYPE][?]", name);
    parameter->declared = (uint8_t)type;
    parameter->accepts = accepted[type] | optional << QS_VALUE_NONE;

    struct qs_rule *rule = parser->rule;
    int index = qs_index_of(name, rule->names, rule->name_count);
    if (index < 0) {
        if (rule->name_count == QS_MAX_NAMES)
            return qs_parse_error(parser, "a rule takes at most %d names", QS_MAX_NAMES);
        index = rule->name_count++;
        rule->names[index] = name;
    }
    parameter->name = (uint8_t)index;
    return true;
}

static bool parse_signature(struct qs_parser *parser, bool by_name_only)
{
    struct qs_rule *rule = parser->rule;
    if (rule->signature_count == QS_MAX_SIGNATURES)
        return qs_parse_error(parser, "a rule takes at most %d args and named lines",
                              QS_MAX_SIGNATURES);
    struct qs_signature *signature = &rule->signatures[rule->signature_count++];
    signature->by_name_only = by_name_only;
    signature->count = parser->words.count - 1;
    if (signature->count < 1 || signature->count > QS_MAX_ARGUMENTS)
        return qs_parse_error(parser, "%s takes 1 to %d arguments", by_name_only ? "named" : "args",
                              QS_MAX_ARGUMENTS);

    bool used[QS_MAX_NAMES] = {false};
    for (int i = 0; i < signature->count; i++) {
        if (!parse_parameter(parser, parser->words.word[i + 1], &signature->parameters[i]))
            return false;
        int name = signature->parameters[i].name;
        if (used[name] && strcmp(rule->names[name], "_") != 0)
            return qs_parse_error(parser, "'%.60s' names two arguments. Only _ may repeat",
                                  rule->names[name]);
        used[name] = true;
    }
    return true;
}

static bool begin_rule(struct qs_parser *parser)
{
    char *const *word = parser->words.word;
    if (parser->words.count != 3)
        return qs_parse_error(parser, "expected 'rule NAME KIND', such as 'rule my_gemm gemm'");
    int kind = qs_parse_choice(parser, "kind", word[2], qs_op_kind_names, QS_OP_KIND_COUNT);
    if (kind < 0)
        return false;
    parser->rule = calloc(1, sizeof *parser->rule);
    if (!parser->rule)
        return qs_parse_error(parser, "out of memory");
    parser->rule->name = word[1];
    parser->rule->kind = (enum qs_op_kind)kind;
    parser->rule_line = parser->words.line;
    return true;
}

enum keyword {
    LAST_ROLE = QS_ROLE_COUNT - 1,
#define QS_KEYWORD(id, name) id,
#include "shim/rules/keywords.def"
#undef QS_KEYWORD
    KEYWORD_COUNT
};

static const char *const keywords[KEYWORD_COUNT] = {
#define QS_ROLE(id, name) name,
#include "device/protocol/roles.def"
#undef QS_ROLE
#define QS_KEYWORD(id, name) name,
#include "shim/rules/keywords.def"
#undef QS_KEYWORD
};

static bool parse_line(struct qs_parser *parser)
{
    const char *first = parser->words.word[0];
    int keyword = qs_parse_choice(parser, "keyword", first, keywords, KEYWORD_COUNT);
    if (keyword < 0)
        return false;
    if (parser->words.count > QS_MAX_WORDS)
        return qs_parse_error(parser, "a line takes at most %d words", QS_MAX_WORDS);
    if (keyword == RULE)
        return begin_rule(parser);
    if (!parser->rule)
        return qs_parse_error(parser, "expected 'rule NAME KIND' before '%s'", first);

    parser->conditions = parser->words.word + 1;
    while (parser->conditions < parser->words.word + parser->words.count &&
           strcasecmp(*parser->conditions, "if") != 0)
        parser->conditions++;

    /* A keyword that is not listed here names an operand to scan. */
    static const enum qs_action actions[KEYWORD_COUNT] = {
        [IGNORE] = QS_IGNORE,       [SKIP] = QS_SKIP_CALL,     [ROWS] = QS_CLASSIFY_ROWS,
        [READS] = QS_CLASSIFY_ROWS, [QUANTIZES] = QS_COMPARE,  [MULTIPLIES] = QS_MULTIPLY,
        [APPLIES] = QS_APPLY_SCALE, [TACTIC] = QS_NAME_TACTIC, [PRODUCT_ROWS] = QS_GROUP_ROWS,
        [ATTENDS] = QS_ATTEND,
    };
    struct qs_clause clause = {.action = actions[keyword]};
    switch (keyword) {
    case TVM_FFI:
    case TORCH_OP:
    case KERNEL:
    case FUNCTION:
    case PYTHON:
        return parse_match(parser, (enum qs_abi)(keyword - TVM_FFI));
    case TENSOR:
        return qs_parse_tensor_line(parser);
    case WRITES:
        return qs_parse_writes(parser);
    case ARGS:
    case NAMED:
        return parse_signature(parser, keyword == NAMED);
    case ENGINE:
    case WARMS_UP:
    case PREPARES:
    case RECEIVES: {
        struct qs_rule *rule = parser->rule;
        bool *flags[] = {&rule->engine, &rule->warms_up, &rule->prepares, &rule->receives};
        *flags[keyword - ENGINE] = true;
        return parser->words.count == 1 ||
               qs_parse_error(parser, "expected nothing after '%s'", first);
    }
    case MLP:
    case ROUTES:
        clause.action = QS_DESCRIBE_MLP;
        break;
    case CACHE_SCALE:
        clause.is_cache = true;
        clause.role = parser->rule->kind == QS_OP_KV_WRITE ? QS_OUTPUT_SCALE : QS_INPUT_SCALE;
        break;
    case CACHE:
        clause.is_cache = true;
        clause.role = parser->rule->kind == QS_OP_KV_WRITE ? QS_OUTPUT : QS_INPUT;
        break;
    default:
        if (keyword <= LAST_ROLE)
            clause.role = (enum qs_role)keyword;
    }
    return qs_parse_clause(parser, clause);
}

static void discard_rule(struct qs_parser *parser)
{
    parser->errors++;
    qs_note_refused_rule(parser->rule ? parser->rule->name : basename(parser->file));
    if (parser->rule) {
        free(parser->rule->clauses);
        free(parser->rule->tensor_lines);
    }
    free(parser->rule);
    parser->rule = NULL;
}

/* Null if nothing is wrong with the rule as a whole. */
static const char *problem_of(const struct qs_rule *rule)
{
    if (!rule->match_count || !(rule->clause_count || rule->has_writes_line))
        return "needs a tvm-ffi, torch-op or kernel line, an args line and an operand";
    bool has_flag = rule->engine || rule->warms_up || rule->prepares || rule->receives;
    if (rule->has_writes_line && (rule->clause_count || has_flag))
        return "has a writes line, which is for a rule that only names an op and its arguments";
    return NULL;
}

static void link_clauses(struct qs_rule *rule)
{
    for (int i = rule->clause_count - 1; i >= 0; i--) {
        struct qs_clause *clause = &rule->clauses[i];
        clause->next_with_action = rule->first_with_action[clause->action];
        rule->first_with_action[clause->action] = clause;
        if (clause->action != QS_SCAN && clause->action != QS_IGNORE)
            continue;
        const struct qs_clause **first = &rule->first_on_name[clause->target.name - QS_RESULTS];
        clause->next_on_name = *first;
        *first = clause;
    }
}

static struct qs_rule **end_rule(struct qs_parser *parser, struct qs_rule **end)
{
    struct qs_rule *rule = parser->rule;
    if (!rule)
        return end;
    const char *problem = problem_of(rule);
    if (problem) {
        int line = parser->words.line;
        parser->words.line = parser->rule_line;
        qs_parse_error(parser, "rule '%.60s' %s", rule->name, problem);
        parser->words.line = line;
        discard_rule(parser);
        return end;
    }
    link_clauses(rule);
    rule->op = rule->has_writes_line ? NULL : qs_op_named(rule->name, rule->kind);
    parser->rule = NULL;
    *end = rule;
    return &rule->next;
}

struct qs_rule **qs_parse_rules(const char *file, char *text, struct qs_rule **end)
{
    /* Enough errors to fix a real file from, but no flood from a file that holds no rules. */
    enum { MAX_ERRORS = 20 };
    struct qs_parser parser = {.file = file};
    qs_words_open(&parser.words, text);
    while (parser.errors < MAX_ERRORS && qs_words_next(&parser.words)) {
        if (strcasecmp(parser.words.word[0], "rule") == 0) {
            end = end_rule(&parser, end);
            parser.skipping = false;
        }
        if (!parser.skipping && !parse_line(&parser)) {
            discard_rule(&parser);
            parser.skipping = true;
        }
    }
    if (parser.errors >= MAX_ERRORS)
        qs_say("%.400s: %d errors. The rest of the file is not read.", file, parser.errors);
    else if (!parser.errors && !parser.rule_line)
        qs_say("%.400s holds no rule. One starts with 'rule NAME KIND'.", file);
    return end_rule(&parser, end);
}
