"""Counts primes, and takes part in whichever mode the workflow measures it in."""

import contextlib
import math
import os
import time

BELOW = 250_000


def is_prime(number):
    divisor, last = 2, math.isqrt(number)
    while divisor <= last:
        if number % divisor == 0:
            return False
        divisor += 1
    return True


def count_primes():
    return sum(map(is_prime, range(2, BELOW)))


@contextlib.contextmanager
def enabled():
    with open(os.environ["PERF_CTL_FIFO"], "w") as commands, open(os.environ["PERF_ACK_FIFO"]) as answers:
        print("enable", file=commands, flush=True)
        answers.readline()
        yield
        print("disable", file=commands, flush=True)
        answers.readline()


def report_each_measurement():
    with open(os.environ["DAISY_CI_RUNTIME_OUTPUT"], "a") as output:
        for _ in range(int(os.environ["DAISY_CI_MEASUREMENTS"])):
            started = time.perf_counter()
            count_primes()
            seconds = time.perf_counter() - started
            print(f"duration_time,s,{seconds}", file=output)
            print(f"throughput,numbers/s,{BELOW / seconds}", file=output)
            print("#### DAISYTUNER Marker ####", file=output)


mode = os.environ.get("DAISY_CI_MEASUREMENT_MODE")
if mode == "manual":
    report_each_measurement()
else:
    with enabled() if mode == "control" else contextlib.nullcontext():
        print(count_primes())
