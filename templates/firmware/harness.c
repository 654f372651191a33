/* Starts a Cortex-M, and answers the runner on its UART. board.h is written for each build.
 *
 * A line is words, " *", and the Adler-32 of the words as eight hex digits. All numbers are in hex.
 *
 *   at each start    DAISY BOOT
 *   PING             DAISY READY build ticks stack   ticks for LOOPS turns of two instructions; bytes of stack used
 *   RUN inputs       DAISY DONE outputs ticks...     ticks for each step
 *   END              DAISY END
 *   a damaged line   DAISY BAD
 *   on a fault       DAISY FAULT status
 */
#include <stdint.h>
#include <string.h>

#define REG(address) (*(volatile uint32_t *)(address))
#include "board.h"
#include "harness.h"

#define PAINT 0xDA15DA15u
#define MAX_PAINTED_WORDS 65536

extern uint32_t daisy_data[], daisy_data_end[], daisy_data_copy[], daisy_zeroed[], end[];
extern void (*daisy_constructors[])(void), (*daisy_constructors_end[])(void);

static const uint32_t input_sizes[] = {INPUT_SIZES}, output_sizes[] = {OUTPUT_SIZES};
#define COUNT(array) (sizeof array / sizeof *array)
static _Alignas(16) uint8_t input[INPUT_BYTES];
static uint32_t ticks[STEPS], since, sum_low, sum_high;
static volatile uint32_t *painted;

#if defined UART_CMSDK
static void start_uart(void) {
    REG(UART + 0x10) = UART_DIVISOR;
    REG(UART + 0x08) = 3;
    (void)REG(UART); /* QEMU delivers nothing until this has been read once. */
}
static void send_byte(uint8_t byte) { while (REG(UART + 0x04) & 1) {} REG(UART) = byte; }
static uint8_t receive_byte(void) { while (!(REG(UART + 0x04) & 2)) {} return REG(UART); }
#elif defined UART_STM32
static void start_uart(void) {
    REG(UART + 0x0C) = UART_DIVISOR;
    REG(UART + 0x08) = 1 << 12; /* An overrun does not stop it; the checksum tells. */
    REG(UART) = 0xD;
}
static void send_byte(uint8_t byte) { while (!(REG(UART + 0x1C) & 0x80)) {} REG(UART + 0x28) = byte; }
static uint8_t receive_byte(void) { while (!(REG(UART + 0x1C) & 0x20)) {} return REG(UART + 0x24); }
#endif /* Otherwise the board's own code has these three. */

static void begin_sum(void) { sum_low = 1, sum_high = 0; }
static void add(uint8_t byte) { sum_low = (sum_low + byte) % 65521, sum_high = (sum_high + sum_low) % 65521; }
static void put(uint8_t byte) { add(byte), send_byte(byte); }
static void put_hex(uint32_t value, int digits) { while (digits--) put("0123456789abcdef"[value >> 4 * digits & 15]); }
static void put_number(uint32_t value) { put(' '), put_hex(value, 8); }

static void begin_line(const char *words) {
    send_byte('\n');
    begin_sum();
    while (*words) put(*words++);
}

static void end_line(void) {
    uint32_t sum = sum_high << 16 | sum_low;
    put(' '), put('*'), put_hex(sum, 8), put('\n');
}

void daisy_mark(int step) {
    ticks[step] = REG(COUNTER) - since;
    since = REG(COUNTER);
}

static uint32_t time_loop(void) {
    uint32_t turns = LOOPS, started = REG(COUNTER);
    __asm volatile("1: subs %0, #1\n bne 1b" : "+l"(turns) : : "cc", "memory");
    return REG(COUNTER) - started;
}

static uint32_t stack_used(void) {
    volatile uint32_t *word = painted;
    while (*word == PAINT) word++;
    return RAM_END - (uint32_t)word;
}

/* Its first letter, or 0 if it is damaged. The digits of a RUN go to the inputs, each of which starts aligned. */
static int read_line(void) {
    uint32_t digits = 0, at = 0, which = 0, sum = 0, given = 0, byte;
    while ((byte = receive_byte()) <= ' ') {}
    int letter = byte, in_sum = 0;
    for (begin_sum(); byte != '\n' && byte != '\r'; byte = receive_byte()) {
        int digit = byte >= '0' && byte <= '9' ? (int)byte - '0' : byte >= 'a' && byte <= 'f' ? (int)byte - 87 : -1;
        if (in_sum) given = given << 4 | (digit & 15);
        if (byte == '*') in_sum = 1;
        if (in_sum) continue;
        if (byte == ' ') sum = sum_high << 16 | sum_low;
        add(byte);
        if (digit < 0 || which == COUNT(input_sizes)) continue;
        input[at] = input[at] << 4 | digit;
        at += ++digits % 2 == 0;
        if (digits == 2 * input_sizes[which]) digits = 0, at = (at + 15) & ~15u, which++;
    }
    return in_sum && given == sum && (letter != 'R' || which == COUNT(input_sizes)) ? letter : 0;
}

static void run(void) {
    void *inputs[COUNT(input_sizes)];
    const void *outputs[COUNT(output_sizes)];
    for (uint32_t which = 0, at = 0; which < COUNT(input_sizes); at += (input_sizes[which++] + 15) & ~15u)
        inputs[which] = input + at;
    since = REG(COUNTER);
    daisy_forward(inputs, outputs);
    begin_line("DAISY DONE ");
    for (uint32_t which = 0; which < COUNT(output_sizes); which++)
        for (uint32_t at = 0; at < output_sizes[which]; at++) put_hex(((const uint8_t *)outputs[which])[at], 2);
    for (int step = 0; step < STEPS; step++) put_number(ticks[step]);
}

static void start_caches(void) {
    REG(0xE000EF50) = 0; /* All of the instruction cache is invalid. */
    REG(0xE000ED84) = 0; /* The sizes that follow are the data cache's. */
    __asm volatile("dsb\n isb" : : : "memory");
    uint32_t sizes = REG(0xE000ED80);
    for (uint32_t set = 0; set <= (sizes >> 13 & 0x7FFF); set++)
        for (uint32_t way = 0; way <= (sizes >> 3 & 0x3FF); way++) REG(0xE000EF60) = way << 30 | set << 5;
    __asm volatile("dsb" : : : "memory");
    REG(0xE000ED14) |= 3 << 16;
    __asm volatile("dsb\n isb" : : : "memory");
}

static __attribute__((noinline)) void serve(void) {
    set_up_board();
    if (CACHES) start_caches();
    if (COUNTER == 0xE0001004) { /* DWT's count of cycles. A Cortex-M7 must be unlocked first. */
        REG(0xE000EDFC) |= 1 << 24;
        REG(0xE0001FB0) = 0xC5ACCE55;
        REG(0xE0001000) |= 1;
    }
    uint32_t *stack;
    __asm volatile("mov %0, sp" : "=r"(stack));
    painted = stack - end > MAX_PAINTED_WORDS ? stack - MAX_PAINTED_WORDS : end;
    for (volatile uint32_t *word = painted; word < stack - 16; word++) *word = PAINT;
    start_uart();
    begin_line("DAISY BOOT"), end_line();
    for (;; end_line()) {
        int letter = read_line();
        if (letter == 'R') run();
        else if (letter == 'P') begin_line("DAISY READY"), put_number(BUILD), put_number(time_loop()), put_number(stack_used());
        else begin_line(letter == 'E' ? "DAISY END" : "DAISY BAD");
    }
}

void daisy_reset(void) {
    REG(0xE000ED88) |= 15 << 20; /* The floating-point unit. */
    REG(0xE000ED08) = FLASH;
    __asm volatile("dsb\n isb" : : : "memory");
    memcpy(daisy_data, daisy_data_copy, 4 * (daisy_data_end - daisy_data));
    memset(daisy_zeroed, 0, 4 * (end - daisy_zeroed));
    for (void (**constructor)(void) = daisy_constructors; constructor < daisy_constructors_end;) (*constructor++)();
    serve();
}

static void fault(void) {
    begin_line("DAISY FAULT"), put_number(REG(0xE000ED28)), end_line();
    for (;;) {}
}

__attribute__((section(".vectors"), used)) static void (*const vectors[16])(void) = {
    (void (*)(void))RAM_END, daisy_reset, [2 ... 15] = fault,
};
