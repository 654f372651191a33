# QEMU's Cortex-M55. The clock is nominal, and its power is not known.
core: cortex-m55
flags: -mfloat-abi=hard
flash: {address: 0x0, size: 512KiB}
ram: {address: 0x21000000, size: 4MiB}
clock_mhz: 400
uart: {kind: cmsdk, address: 0x49303000}
counter: {address: 0x49302018, counts: instructions}
qemu: mps3-an547
