#include "tools/info.h"

#include <stdarg.h>

bool info_is_json;
unsigned info_problems;
static bool has_section;
static bool has_row;
static bool has_field;

void info_begin(const char *host)
{
    if (info_is_json) {
        fputs("{\"xyz_info\":1,\"version\":\"" XYZ_VERSION "\",\"host\":", stdout);
        xyz_write_json_text(stdout, host);
    } else {
        printf("xyz " XYZ_VERSION " on %s\n", host);
    }
}

static void end_section(void)
{
    if (has_row) {
        fputs(info_is_json ? "}" : "\n", stdout);
    }
    if (has_section && (info_is_json || !has_row)) {
        fputs(info_is_json ? "]" : "  none\n", stdout);
    }
}

void info_section(const char *key, const char *title)
{
    end_section();
    printf(info_is_json ? ",\"%s\":[" : "\n%s\n", info_is_json ? key : title);
    has_section = true;
    has_row = false;
}

void info_row(void)
{
    fputs(info_is_json ? (has_row ? "},{" : "{") : (has_row ? "\n" : ""), stdout);
    has_row = true;
    has_field = false;
}

static void begin_field(const char *key)
{
    printf(info_is_json ? "%s\"%s\":" : "  ", has_field ? "," : "", key);
    has_field = true;
}

/* A negative width leaves it out of the table. */
void info_text(const char *key, const char *text, int width)
{
    if (info_is_json) {
        begin_field(key);
        xyz_write_json_text(stdout, text);
    } else if (width >= 0) {
        begin_field(key);
        printf("%-*s", width, text);
    }
}

void info_number(const char *key, double value, const char *format)
{
    if (info_is_json || format != NULL) {
        begin_field(key);
        printf(info_is_json ? "%g" : format, value);
    }
}

void info_finding(const char *name, const char *fix, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    info_row();
    info_text("status", fix != NULL ? "problem" : "ok", 7);
    info_text("name", name, 19);
    info_text("finding", text, 0);
    info_text("fix", fix != NULL ? fix : "", -1);
    if (fix != NULL && !info_is_json) {
        printf("\n%32sFix: %s", "", fix);
    }
    info_problems += fix != NULL;
}

void info_end(void)
{
    end_section();
    fputs(info_is_json ? "}\n" : "", stdout);
    fflush(stdout);
}
