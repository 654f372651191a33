/* What a model's code and the harness know of each other. */
#pragma once
#ifdef __cplusplus
extern "C" {
#endif

/* One inference. It says where its outputs lie. */
void daisy_forward(void *const *inputs, const void **outputs);
/* Called after each of its steps. */
void daisy_mark(int step);

#ifdef __cplusplus
}
#endif
