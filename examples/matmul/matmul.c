/* Multiplies two square matrices in one of three ways: matmul naive|reordered|tiled [SIZE] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TILE 64
/* A profiler cannot name a function that the compiler has merged into its caller. */
#define NAMED __attribute__((noinline))

NAMED void multiply_naive(int n, const double *a, const double *b, double *restrict c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}

NAMED void multiply_reordered(int n, const double *a, const double *b, double *restrict c) {
    for (int i = 0; i < n; i++)
        for (int k = 0; k < n; k++)
            for (int j = 0; j < n; j++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}

NAMED void multiply_tiled(int n, const double *a, const double *b, double *restrict c) {
    for (int first = 0; first < n; first += TILE)
        for (int i = 0; i < n; i++)
            for (int k = first; k < first + TILE && k < n; k++)
                for (int j = 0; j < n; j++)
                    c[i * n + j] += a[i * n + k] * b[k * n + j];
}

int main(int argc, char **argv) {
    const char *way = argc > 1 ? argv[1] : "naive";
    int n = argc > 2 ? atoi(argv[2]) : 512;
    double *a = n > 0 && n <= 16384 ? calloc(3 * (size_t)n * n, sizeof *a) : NULL;
    if (!a) {
        fprintf(stderr, "SIZE must be from 1 to 16384, and fit in memory.\n");
        return 2;
    }
    double *b = a + n * n, *c = b + n * n, sum = 0;
    for (int i = 0; i < n * n; i++) {
        a[i] = i % 7;
        b[i] = i % 5;
    }
    if (!strcmp(way, "naive")) multiply_naive(n, a, b, c);
    else if (!strcmp(way, "reordered")) multiply_reordered(n, a, b, c);
    else if (!strcmp(way, "tiled")) multiply_tiled(n, a, b, c);
    else {
        fprintf(stderr, "Unknown way %s. Use naive, reordered or tiled.\n", way);
        return 2;
    }
    for (int i = 0; i < n * n; i++) sum += c[i];
    printf("%.0f\n", sum);
    free(a);
    return 0;
}
