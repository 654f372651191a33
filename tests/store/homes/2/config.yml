partitions:
  laptop: {kind: local, watts: 10}
cache: {max_gb: 5}
retention: {days: 36500}
