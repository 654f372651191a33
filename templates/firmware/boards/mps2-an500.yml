# QEMU's Cortex-M7. Clock and power are those of an STM32H743.
core: cortex-m7
flags: -mfpu=fpv5-d16 -mfloat-abi=hard
flash: {address: 0x0, size: 4MiB}
ram: {address: 0x20000000, size: 4MiB}
clock_mhz: 480
watts: 0.492
uart: {kind: cmsdk, address: 0x40004000}
counter: {address: 0x40028018, counts: instructions}
qemu: mps2-an500
