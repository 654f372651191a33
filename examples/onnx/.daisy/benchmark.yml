on: [push, pull_request]
steps:
  build: python make_model.py
  run:
    cnn:
      model: cnn.onnx
      shapes: {side: 224}
      measurements: 6
      variants:
        float:
          tags: {baseline: true, precision: float32}
        int8:
          quantize: int8
          tags: {precision: int8}
        small:
          shapes: {side: 112}
          tags: {precision: float32}
