# QEMU's Cortex-M4. Clock and power are those of an STM32F413.
core: cortex-m4
flags: -mfpu=fpv4-sp-d16 -mfloat-abi=hard
flash: {address: 0x0, size: 4MiB}
ram: {address: 0x20000000, size: 4MiB}
clock_mhz: 100
watts: 0.084
uart: {kind: cmsdk, address: 0x40004000}
counter: {address: 0x40028018, counts: instructions}
qemu: mps2-an386
