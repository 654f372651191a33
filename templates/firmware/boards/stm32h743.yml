# A NUCLEO-H743ZI2 (revision V), on the serial port of its ST-Link. It has never been run on one.
core: cortex-m7
flags: -mfpu=fpv5-d16 -mfloat-abi=hard
flash: {address: 0x08000000, size: 2MiB}
ram: {address: 0x24000000, size: 512KiB}
clock_mhz: 480
watts: 0.492
caches: true
uart: {kind: stm32, address: 0x40004800, clock_mhz: 120}
counter: {address: 0xE0001004, counts: cycles}
pyocd: stm32h743xx
setup: |
  enum { PWR = 0x58024800, RCC = 0x58024400, GPIOD = 0x58020C00 };
  REG(PWR + 0x0C) = (REG(PWR + 0x0C) & ~7u) | 2;       /* Supplied by the LDO, */
  while (!(REG(PWR + 0x04) & 1 << 13)) {}
  REG(PWR + 0x18) |= 3 << 14;                          /* at its highest voltage */
  REG(RCC + 0xF4) |= 2, (void)REG(RCC + 0xF4);
  REG(0x5800042C) |= 1, (void)REG(0x5800042C);         /* and in overdrive. */
  while (!(REG(PWR + 0x18) & 1 << 13)) {}
  REG(0x52002000) = 0x24;                              /* Flash: four wait states. */
  REG(RCC + 0x28) = 4 << 4;                            /* 64 MHz / 4 */
  REG(RCC + 0x30) = 0x01010000 | 1 << 9 | 59;          /* x 60 / 2 */
  REG(RCC + 0x2C) = 1 << 16 | 3 << 2;
  REG(RCC) |= 1 << 24;
  while (!(REG(RCC) & 1 << 25)) {}
  REG(RCC + 0x18) = 0x48, REG(RCC + 0x1C) = 0x440, REG(RCC + 0x20) = 0x40;  /* Buses at 240 and 120 MHz. */
  REG(RCC + 0x10) |= 3;
  while ((REG(RCC + 0x10) >> 3 & 7) != 3) {}
  REG(RCC + 0xE0) |= 8, REG(RCC + 0xE8) |= 1 << 18, (void)REG(RCC + 0xE8);
  REG(GPIOD) = (REG(GPIOD) & ~(15u << 16)) | 10 << 16; /* USART3 on PD8 and PD9. */
  REG(GPIOD + 0x24) = (REG(GPIOD + 0x24) & ~255u) | 0x77;
