"""What a model needs of GPU memory and of the volume, without its weights."""
