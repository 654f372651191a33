on: [push, pull_request]
steps:
  build: cc -O3 -g matmul.c -o matmul
  run:
    matmul:
      measurements: 8
      warmup: 1
      profiler: perf
      metrics: [instructions, flop_dp]
      variants:
        naive:
          command: ./matmul naive 512
          tags: {baseline: true, order: ijk}
        reordered:
          command: ./matmul reordered 512
          tags: {order: ikj}
        tiled:
          command: ./matmul tiled 512
          tags: {order: ikj}
