on: [push, pull_request]
steps:
  run:
    whole:
      command: python primes.py
      measurements: 5
      profiler: py-spy
    region:
      command: python primes.py
      measurements: 5
      mode: control
    self-timed:
      command: python primes.py
      measurements: 5
      mode: manual
      higher_is_better: throughput
      gate: [latency, throughput]
      limits:
        throughput: {min: 10k}
