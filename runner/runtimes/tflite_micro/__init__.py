"""`runtime: tflite-micro`."""
