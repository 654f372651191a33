"""What a model is fed: shapes, arrays, images, samples and labels."""
