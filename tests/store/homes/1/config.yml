partitions:
  laptop: {kind: local, watts: 10}
retention: {days: 3650}
