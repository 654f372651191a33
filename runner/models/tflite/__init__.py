"""TFLite models. These modules need the `tflite` extra."""
