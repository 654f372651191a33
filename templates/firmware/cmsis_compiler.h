/* The few intrinsics of CMSIS that Aidge's Arm kernels use. */
#pragma once
#include <arm_acle.h>
#define __SMLAD __smlad
#define __SMLALD __smlald
#define __SXTB16 __sxtb16
#define __UXTB16 __uxtb16
